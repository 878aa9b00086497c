"""Google's token endpoint, Cloud Text-to-Speech, Speech-to-Text, and Gemini speech."""

import base64
import json
from functools import cache
from urllib.parse import parse_qs

from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt

from tests.plugins.mock_servers.base import (
    KEY,
    TRANSCRIPT,
    VendorError,
    VendorMock,
    encode_events,
    encode_wav,
    get_duration,
    split_chunks,
    synthesize_pcm,
)
from tests.plugins.mock_servers.live import build_words

TOKEN = "ya29.mock-token-0123456789"
PROJECT = "my-project"
VOICES = [
    {"name": name, "languageCodes": [language], "ssmlGender": "FEMALE", "naturalSampleRateHertz": 24000}
    for name, language in [("en-US-Neural2-F", "en-US"), ("cmn-CN-Wavenet-A", "cmn-CN"), ("Kore", "en-US")]
]


@cache
def generate_service_account(name="voice"):
    """Returns the key file of the account `name`, and its public key."""
    key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
    private_key = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()
    account = {"type": "service_account", "client_email": f"{name}@example.com", "private_key": private_key}
    return json.dumps(account, indent=2), key.public_key().public_bytes(pem, serialization.PublicFormat.PKCS1)


class GoogleMock(VendorMock):
    plugin = "google"
    hosts = tuple(
        f"{name}.googleapis.com" for name in ("texttospeech", "speech", "eu-speech", "generativelanguage", "oauth2")
    )
    voice = "en-US-Neural2-F"
    streaming_voice = "Kore"
    max_length = 5000
    finish_reason = "STOP"
    is_silent = False

    def get_settings(self, origin):
        return {"apiKey": KEY, "projectId": PROJECT}

    def get_endpoints(self):
        recognizers = [f"/v2/projects/{PROJECT}/locations/{name}/recognizers/_" for name in ("global", "eu")]
        models = ["gemini-3.8-flash-tts", "gemini-3.1-flash-tts-preview"]
        return {
            ("POST", "/token"): self.issue_token,
            ("GET", "/v1/voices"): self.list_voices,
            ("POST", "/v1/text:synthesize"): self.handle_speech,
            **{("POST", f"/v1beta/models/{model}:streamGenerateContent"): self.handle_gemini for model in models},
            **{("POST", f"{path}:recognize"): self.handle_transcription for path in ["/v1/speech", *recognizers]},
        }

    def build_error_body(self, code, message):
        """`code` is a status, or a status and a reason separated by a space."""
        status, *reasons = code.split()
        details = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason} for reason in reasons]
        return {"error": {"code": 400, "status": status, "message": message, "details": details}}

    async def authenticate(self, request, parsed):
        is_gemini = parsed.path.startswith("/v1beta/")
        if parsed.path == "/token" or (parsed.headers == {"authorization": f"Bearer {TOKEN}"} and not is_gemini):
            return
        if parsed.headers != {"x-goog-api-key": KEY}:
            raise VendorError(400, "INVALID_ARGUMENT API_KEY_INVALID", f"Wrong key: {parsed.headers}")

    async def issue_token(self, request, parsed):
        [assertion] = parse_qs(parsed.body.decode())["assertion"]
        try:
            claims = jwt.decode(
                assertion, generate_service_account()[1], audience="https://oauth2.googleapis.com/token"
            )
        except ValueError:
            return web.json_response({"error": "invalid_grant"}, status=400)
        assert claims["scope"] == "https://www.googleapis.com/auth/cloud-platform"
        return web.json_response({"access_token": TOKEN, "expires_in": 3599, "token_type": "Bearer"})

    async def list_voices(self, request, parsed):
        return web.json_response({"voices": VOICES})

    async def handle_speech(self, request, parsed):
        text, voice = parsed.body["input"]["text"], parsed.body["voice"]
        if len(text.encode()) > 5000 or ("modelName" in voice) == ("-" in voice["name"]):
            raise VendorError(400, "INVALID_ARGUMENT")
        self.record_text(text)
        rate = parsed.body["audioConfig"]["sampleRateHertz"]
        body = json.dumps({"audioContent": base64.b64encode(encode_wav(synthesize_pcm(text, rate), rate)).decode()})
        return await self.stream_response(request, split_chunks(body.encode()), "application/json")

    async def handle_gemini(self, request, parsed):
        self.record_text(text := parsed.body["contents"][0]["parts"][0]["text"])
        parts = [
            {"inlineData": {"data": base64.b64encode(chunk).decode(), "mimeType": "audio/l16; rate=24000; channels=1"}}
            for chunk in split_chunks(synthesize_pcm(text))
        ]
        candidates = [{"content": {"role": "model", "parts": [part]}} for part in parts]
        candidates.append({"finishReason": self.finish_reason} if self.finish_reason else {})
        events = encode_events({"candidates": [candidate]} for candidate in candidates)
        return await self.stream_response(request, events, "text/event-stream")

    async def handle_transcription(self, request, parsed):
        is_v1, config = parsed.path.startswith("/v1/"), parsed.body["config"]
        clip = base64.b64decode(parsed.body.get("audio", parsed.body)["content"], validate=True)
        features, seconds = config.get("features", config), get_duration(clip)
        if seconds > 60 or (is_v1 and "encoding" not in config and not clip.startswith((b"RIFF", b"fLaC"))):
            raise VendorError(400, "INVALID_ARGUMENT")
        self.clips.append(clip)
        suffix = "Time" if is_v1 else "Offset"
        # Like any default value, an offset of zero is omitted.
        words = [
            {"word": word, f"end{suffix}": f"{end}s"}
            | ({f"start{suffix}": f"{start}s"} if start else {})
            | ({"confidence": 0.9} if features.get("enableWordConfidence") else {})
            for word, start, end in build_words(TRANSCRIPT, 0, seconds)
            if features.get("enableWordTimeOffsets")
        ]
        results = [{"alternatives": [{"transcript": TRANSCRIPT, "words": words}], "languageCode": "de-de"}]
        if "diarizationConfig" in features:
            labelled_words = [word | {"speakerLabel": str(index + 1)} for index, word in enumerate(words)]
            if is_v1:
                results.append({"alternatives": [{"words": labelled_words}]})
            else:
                words[:] = labelled_words
        usage = {"totalBilledTime": f"{seconds}s"} if is_v1 else {"metadata": {"totalBilledDuration": f"{seconds}s"}}
        return web.json_response(usage if self.is_silent else {"results": results, **usage})
