"""AWS Signature Version 4, by botocore. Importing this module is slow."""

from collections.abc import Mapping
from datetime import UTC, datetime

from botocore.auth import SIGV4_TIMESTAMP, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials


class _Signer(SigV4Auth):  # type: ignore[misc]
    def payload(self, request: AWSRequest) -> str:
        return str(request.context["body_sha256"])


def sign_request(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body_sha256: str,
    *,
    service: str,
    region: str,
    access_key_id: str,
    secret_access_key: str,
    session_token: str,
) -> dict[str, str]:
    """Returns `headers` with the date, the session token and the signature of the request."""
    timestamp = datetime.now(UTC).strftime(SIGV4_TIMESTAMP)
    replaced_names = ("authorization", "date", "x-amz-security-token", "x-amz-content-sha256")
    signed = {name: value for name, value in headers.items() if name not in replaced_names}
    signed["x-amz-date"] = timestamp
    if session_token:
        signed["x-amz-security-token"] = session_token
    request = AWSRequest(method, url, signed)
    request.context |= {"timestamp": timestamp, "body_sha256": body_sha256}
    signer = _Signer(Credentials(access_key_id, secret_access_key), service, region)
    # Not `add_auth`, which logs the session token and the signature at the debug level.
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    header_names = signer.signed_headers(signer.headers_to_sign(request))
    signed["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={signer.scope(request)}, SignedHeaders={header_names}, Signature={signature}"
    )
    return signed
