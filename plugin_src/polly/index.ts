import { Api, pageOfVoices, type Vendor } from "isobooth";
import { speak } from "./speech";
import { fetchVoices } from "./voices";

const REGIONS = `us-east-1 us-east-2 us-west-1 us-west-2 af-south-1 ap-east-1 ap-northeast-1 ap-northeast-2
  ap-northeast-3 ap-south-1 ap-southeast-1 ap-southeast-2 ap-southeast-5 ap-southeast-7 ca-central-1 eu-central-1
  eu-central-2 eu-north-1 eu-south-2 eu-west-1 eu-west-2 eu-west-3 me-south-1 sa-east-1`.split(/\s+/);

/** The errors whose status implies another kind. */
const ERROR_KINDS = new Map<string, FailureKind>([
  ["ThrottlingException", "rateLimited"],
  ["ServiceQuotaExceededException", "rateLimited"],
  ["AccessDeniedException", "requestRejected"],
  ["ExpiredTokenException", "keyRejected"],
  ["IncompleteSignatureException", "keyRejected"],
]);

const POLLY: Vendor = {
  name: "Amazon Polly",
  errorCodeHeader: "x-amzn-errortype",
  kindOf: ({ code }) => ERROR_KINDS.get(code),
};

globalThis.manifest = {
  description: "Amazon Polly's voices, with word times.",
  egress: ["polly.{region}.amazonaws.com"],
  modelProvider: {
    kindId: "polly",
    displayName: "Amazon Polly",
    // Polly takes 3,000 characters, and 6,000 with markup.
    maxTextLength: 2000,
    maxTextBytes: 3000,
    features: ["speed"],
    // The vendor reaches 0.25, where the audio of the longest text could exceed an invocation's `body_bytes`.
    speedRange: [0.5, 2],
  },
  settings: [
    { key: "accessKeyId", type: "text", required: true, title: "Access key ID" },
    {
      key: "secretAccessKey",
      type: "secret",
      required: true,
      title: "Secret access key",
      description: "Of an identity that may call polly:DescribeVoices and polly:SynthesizeSpeech.",
      auth: {
        type: "awsSigV4",
        service: "polly",
        region: { setting: "region" },
        accessKeyId: { setting: "accessKeyId" },
        sessionToken: { setting: "sessionToken" },
      },
    },
    { key: "sessionToken", type: "secret", title: "Session token", description: "Only for temporary credentials." },
    { key: "region", type: "select", options: REGIONS, default: "us-east-1", title: "Region" },
    {
      key: "speechMarks",
      type: "boolean",
      default: true,
      title: "Word times from speech marks",
      description: "A second request for each text, which Polly bills like the first. If off, the times are estimated.",
    },
  ],
};

globalThis.modelProvider = {
  async voices(request, tools) {
    const voices = await fetchVoices(new Api(POLLY, tools), request.model);
    return pageOfVoices(
      voices.map(({ summary }) => summary),
      request,
      tools,
    );
  },
  speak: (request, tools) => speak(new Api(POLLY, tools), request),
};
