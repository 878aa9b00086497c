"""The schemas of the arguments of the `host.*` operations."""

from typing import Annotated, Literal

from pydantic import Field

from isobooth_bridge.attachments import Content
from isobooth_bridge.schemas import ClosedSchema, Items


class FormPart(ClosedSchema):
    """One entry of `multipart`, with either `value` or `data`."""

    name: str
    value: str | None = None
    filename: str | None = None
    content_type: str | None = None
    data: Content | None = None


class _RequestArguments(ClosedSchema):
    url: str
    headers: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)


class ConnectArguments(_RequestArguments):
    """The arguments of `host.connect`."""

    prewarm: bool = False


class FetchArguments(_RequestArguments):
    """The arguments of `host.fetch`."""

    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"] = "GET"
    body: Content | None = None
    multipart: Annotated[Items[FormPart], Field(max_length=256)] | None = None
    response_encoding: Literal["utf8", "base64", "handle", "lines"] = "utf8"


class StreamArguments(ClosedSchema):
    """`stream` is the handle of a WebSocket or a line reader."""

    stream: int


class SendArguments(StreamArguments):
    """The arguments of `socket.send`."""

    message: Content


class SleepArguments(ClosedSchema):
    """The arguments of `host.sleep`."""

    milliseconds: Annotated[float, Field(ge=0)]
