"""Amazon Polly's voices, speech and speech marks. botocore verifies each signature."""

import json
import re
from xml.etree import ElementTree

from aiohttp import web
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.media.samples import encode_with_ffmpeg
from tests.plugins.mock_servers.base import KEY, VendorError, VendorMock, encode_wav, split_chunks, synthesize_pcm

ACCESS_KEY_ID = "AKIAMOCKEXAMPLE"
REGION = "eu-west-1"
VOICES = [
    {"Id": name, "Name": name, "Gender": "Female", "LanguageCode": language, "SupportedEngines": engines.split()}
    for name, language, engines in [
        ("Joanna", "en-US", "generative neural standard"),
        ("Zeina", "arb", "standard"),
        ("Kajal", "en-IN", "neural"),
    ]
]
_PAGE_SIZE = 2


class PollyMock(VendorMock):
    plugin = "polly"
    hosts = (f"polly.{REGION}.amazonaws.com",)
    voice = "Joanna"
    max_length = 3000
    methods = ("voices", "speak")
    secret_key = "secretAccessKey"
    session_token = None
    encodes_mp3 = False
    """If False, a request for MP3 gets WAV, so that a test can compare exact samples."""
    rejects_marks = False

    def get_settings(self, origin):
        return {"accessKeyId": ACCESS_KEY_ID, "secretAccessKey": KEY, "region": REGION}

    def get_endpoints(self):
        return {("GET", "/v1/voices"): self.list_voices, ("POST", "/v1/speech"): self.handle_speech}

    def build_error_body(self, code, message):
        return {"message": message}

    def build_error_headers(self, code):
        return {"x-amzn-ErrorType": f"{code}:http://internal.amazon.com/coral/com.amazon.coral.service/"}

    async def authenticate(self, request, parsed):
        """Replaces the recorded `authorization` with its credential scope, which is the same for every client."""
        pattern = r"AWS4-HMAC-SHA256 Credential=(\S+), SignedHeaders=(\S+), Signature=(\w+)"
        scope, header_names, signature = re.fullmatch(pattern, parsed.headers["authorization"]).groups()
        parsed.headers["authorization"] = re.sub(r"/\d{8}", "", scope)
        headers = {name: request.headers[name] for name in header_names.split(";")}
        if not scope.startswith(f"{ACCESS_KEY_ID}/") or headers.get("x-amz-security-token") != self.session_token:
            raise VendorError(403, "UnrecognizedClientException")
        url = f"https://{request.host}{request.raw_path}"
        unsigned = AWSRequest(request.method, url, headers, await request.read())
        unsigned.context["timestamp"] = headers["x-amz-date"]
        signer = SigV4Auth(Credentials(ACCESS_KEY_ID, KEY), "polly", REGION)
        if signature != signer.signature(signer.string_to_sign(unsigned, signer.canonical_request(unsigned)), unsigned):
            raise VendorError(403, "InvalidSignatureException")

    async def list_voices(self, request, parsed):
        engine, start = parsed.query.get("Engine"), int(parsed.query.get("NextToken", "0").strip("+/="))
        voices = [voice for voice in VOICES if engine in (None, *voice["SupportedEngines"])]
        end = start + _PAGE_SIZE
        return web.json_response({"Voices": voices[start:end], "NextToken": f"+/{end}==" if voices[end:] else None})

    async def handle_speech(self, request, parsed):
        body = parsed.body
        engines = {voice["Id"]: voice["SupportedEngines"] for voice in VOICES}.get(body["VoiceId"], ())
        if body["Engine"] not in engines:
            raise VendorError(400, "ValidationException", "This voice does not support the selected engine.")
        if len(body["Text"]) > 6000:
            raise VendorError(400, "TextLengthExceededException")
        is_ssml = body["TextType"] == "ssml"
        text = "".join(ElementTree.fromstring(body["Text"]).itertext()) if is_ssml else body["Text"]
        if body["OutputFormat"] == "json":
            return self._build_marks_response(text, body["Engine"])
        if body["OutputFormat"] != "mp3":
            raise VendorError(400, "InvalidSampleRateException")
        self.record_text(text)
        rate = int(body["SampleRate"])
        pcm = synthesize_pcm(text, rate)
        audio = encode_with_ffmpeg("mp3", "mp3", pcm, rate) if self.encodes_mp3 else encode_wav(pcm, rate)
        return await self.stream_response(request, split_chunks(audio), "audio/mpeg")

    def _build_marks_response(self, text, engine):
        if self.rejects_marks or engine == "generative":
            raise VendorError(400, "ThrottlingException" if self.rejects_marks else "ValidationException")
        marks = [
            {"time": word.start() * 10, "type": "word", "value": word[0]}
            | {"start": len(text[: word.start()].encode()), "end": len(text[: word.end()].encode())}
            for word in re.finditer(r"\w+(?:'\w+)?", text)
        ]
        lines = "".join(f"{json.dumps(mark)}\n" for mark in marks)
        return web.Response(text=lines, content_type="application/x-json-stream")
