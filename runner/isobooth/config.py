"""A runner's options, validated once."""

import os
import ssl
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypedDict, Unpack

from pydantic import AfterValidator, BeforeValidator, InstanceOf, PlainValidator, TypeAdapter, ValidationError
from yarl import URL

from isobooth.errors import InvalidRequest
from isobooth.sandbox.processes import GUEST_MODULE
from isobooth.text.cues import DEFAULT_CUES
from isobooth.text.escaping import escape_controls
from isobooth_bridge.limits import Limits
from isobooth_bridge.policy.egress import Origin, parse_host_rule, parse_origin

if TYPE_CHECKING:
    from aiohttp.abc import AbstractResolver
    from httpx import AsyncBaseTransport

    from isobooth_bridge.transports.aiohttp_transport import SocketFactory
else:
    AsyncBaseTransport = Any  # httpx is optional.


def normalize_names(names: Iterable[str]) -> tuple[str, ...]:
    """A single string is one name, not a sequence of characters."""
    return (names,) if isinstance(names, str) else tuple(names)


def _wrap_string(value: object) -> object:
    return (value,) if isinstance(value, str) else value


def _parse_routes(routes: Mapping[str, str]) -> dict[str, Origin]:
    origins = {}
    for host, origin in routes.items():
        try:
            name = parse_host_rule(host)
        except ValueError as error:
            raise ValueError(f"key {error}") from None
        try:
            origins[name] = parse_origin(origin)
        except ValueError as error:
            raise ValueError(f"value for {name} {error}") from None
    return origins


def _check_ca_file(path: Any) -> Any:
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"must be a path, not {type(path).__name__}")
    try:
        ssl.create_default_context(cafile=path)
    except OSError as error:
        cause = "it contains no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise ValueError(f"{os.fspath(path)} can't be used: {cause}") from None
    return path


def _check_proxy(proxy: str) -> str:
    with suppress(ValueError):
        if URL(proxy).scheme in ("http", "https") and URL(proxy).host:
            return proxy
    # The value may contain a password.
    raise ValueError("must be a URL such as http://proxy.example:3128")


def _escape_lines(write_line: Callable[[str], object]) -> Callable[[str], object]:
    return lambda line: write_line(escape_controls(line))


class RunnerOptions(TypedDict, total=False):
    """The keyword arguments of a runner. docs/python.md describes each; None selects the default."""

    limits: InstanceOf[Limits] | None
    routes: Annotated[Mapping[str, str], AfterValidator(_parse_routes)] | None
    ca_file: Annotated[str | os.PathLike[str], PlainValidator(_check_ca_file)] | None
    proxy: Annotated[str, AfterValidator(_check_proxy)] | None
    confinement: Literal["seccomp", "process"]
    cues: Annotated[Iterable[str], BeforeValidator(_wrap_string), AfterValidator(tuple)] | None
    transport: AsyncBaseTransport | None
    trace: Annotated[Callable[[str], object], AfterValidator(_escape_lines)] | None


@cache
def _get_options_adapter() -> TypeAdapter[Any]:
    return TypeAdapter[Any](RunnerOptions)


@dataclass(frozen=True)
class Config:
    limits: Limits = field(default_factory=Limits)
    routes: Mapping[str, Origin] = field(default_factory=dict)
    ca_file: str | os.PathLike[str] | None = None
    proxy: str | None = field(default=None, repr=False)
    confinement: Literal["seccomp", "process"] = "seccomp"
    cues: tuple[str, ...] = DEFAULT_CUES
    transport: AsyncBaseTransport | None = None
    trace: Callable[[str], object] | None = None
    # Not options: the audit replaces these, to simulate a compromised engine and to fake addresses.
    program: str = GUEST_MODULE
    resolver: AbstractResolver | None = None
    socket_factory: SocketFactory | None = None

    @classmethod
    def from_options(cls, **options: Unpack[RunnerOptions]) -> Self:
        if unknown_names := options.keys() - RunnerOptions.__optional_keys__:
            raise TypeError(f"a runner has no option {min(unknown_names)}")
        try:
            values = _get_options_adapter().validate_python(options)
        except ValidationError as error:
            details = error.errors(include_input=False)[0]
            message = details["msg"].removeprefix("Value error, ").replace("Input should", "must")
        else:
            return cls(**{name: value for name, value in values.items() if value is not None})
        raise InvalidRequest(f"{details['loc'][0]} {message}")

    @cached_property
    def tls(self) -> ssl.SSLContext:
        """Slow to create. `ca_file` adds to the system's certificate authorities."""
        # Not create_default_context, which would write session keys to any SSLKEYLOGFILE in the environment.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_default_certs()
        if self.ca_file is not None:
            context.load_verify_locations(self.ca_file)
        context.set_alpn_protocols(["http/1.1"])
        return context
