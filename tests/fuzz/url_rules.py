"""Fuzzes the URL parsers, the egress rules and the endpoint rules. It opens no socket, and pytest does not collect it.

pip install atheris
python -m tests.fuzz.url_rules -max_total_time=90
"""

import asyncio
import posixpath
import re
import sys
import warnings
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

import atheris

with atheris.instrument_imports(include=["isobooth_bridge", "yarl"]):
    from yarl import URL

    from isobooth_bridge.errors import EgressDeniedError
    from isobooth_bridge.policy.egress import (
        EgressPolicy,
        Origin,
        is_public_address,
        parse_base_url,
        parse_host_rule,
        parse_pasted_url,
        parse_url,
    )
    from isobooth_bridge.policy.endpoints import Endpoint, normalize_path, parse_endpoint
    from isobooth_bridge.policy.url_index import UrlIndex

LOOP = asyncio.new_event_loop()
HOST = "api.vendor.test"
EGRESS = EgressPolicy(frozenset({Origin("https", HOST, 443)}), frozenset())
REDIRECT_BASE = parse_url(f"https://{HOST}/a/b?c")
# The fuzzer's text is inserted into one of these, so that no corpus is needed to match the host name.
SEEDS = ["", f"https://{HOST}/path?query#part", f"wss://{HOST}:443", f"//{HOST}./", "https://[::1]:8/", "../x", HOST]


def get_destination_url(text, **options):
    EGRESS.check(target := parse_url(text, **options))
    return EGRESS.get_destination(target, {}).url


def check_request(text, **options):
    """Checks that an allowed URL targets the allowed origin according to two other parsers."""
    try:
        url = get_destination_url(text, **options)
    except EgressDeniedError:
        return
    for parsed in (url, URL(str(url), encoded=True)):
        assert (parsed.scheme, parsed.raw_host, parsed.port, parsed.raw_user) == ("https", HOST, 443, None)
    assert urlsplit(str(url)).netloc == HOST
    assert re.fullmatch(r"/[!-~]*", url.raw_path_qs)
    assert get_destination_url(str(url)) == url


def check_rule(text):
    try:
        host = parse_host_rule(text)
    except ValueError:
        return
    assert re.fullmatch(r"[a-z0-9_.-]+\.[a-z][a-z0-9_-]*", host)
    assert parse_url(f"https://{host}/").origin == ("https", host, 443)


def check_setting(text):
    try:
        target = parse_pasted_url(text)
    except ValueError:
        return
    assert parse_base_url(str(target.build_url(target.origin))) == target


def check_endpoint(text):
    """Checks that a matched path stays under its prefix even on a server that decodes it twice."""
    with suppress(EgressDeniedError):
        path = normalize_path(parse_url(f"https://{HOST}/v1/{text}").path)
        if Endpoint("GET", "/v1/**").covers(Endpoint("GET", path)):
            assert (posixpath.normpath(unquote(unquote(path)).replace("\\", "/")) + "/").startswith("/v1/")
    with suppress(ValueError):
        endpoint = parse_endpoint(f"GET /{text}")[1]
        assert normalize_path(endpoint.path) == endpoint.path


def check_url_index(case):
    index = UrlIndex()
    LOOP.run_until_complete(index.add_text(b'"https://%b\n"https://a.test/b"' % case))
    assert "https://a.test/b" in index


def check_address(packed):
    address = ip_address(packed)
    if is_public_address(str(address)):
        if packed.startswith(b"\0\x64\xff\x9b") and address.version == 6:
            address = ip_address(packed[-4:])
        assert address.is_global
        assert not address.is_multicast
        assert address.version == 4 or not (address.ipv4_mapped or address.sixtofour or address.teredo)


def check_input(case):
    if len(case) < 3:
        return
    seed = SEEDS[case[0] % len(SEEDS)]
    offset = case[1] % (len(seed) + 1)
    text = seed[:offset] + case[3:].decode(errors="surrogateescape") + seed[offset + case[2] % 4 :]
    check_request(text)
    check_request(text, websocket=True)
    check_request(text, base=REDIRECT_BASE)
    check_rule(text)
    check_setting(text)
    check_endpoint(text)
    check_url_index(case)
    check_address(case[:4].ljust(4, b"\0"))
    check_address(case[:16].ljust(16, b"\0"))


if __name__ == "__main__":
    warnings.simplefilter("error")
    atheris.Setup(sys.argv, check_input)
    atheris.Fuzz()
