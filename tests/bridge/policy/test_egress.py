import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from isobooth_bridge.errors import EgressDeniedError
from isobooth_bridge.policy.egress import (
    MAX_URL_LENGTH,
    EgressPolicy,
    Origin,
    is_public_address,
    parse_host_rule,
    parse_url,
)

ALLOWED = Origin("https", "api.vendor.test", 443)
EGRESS = EgressPolicy(frozenset([ALLOWED]), frozenset())


def get_destination_url(url):
    EGRESS.check(target := parse_url(url))
    return EGRESS.get_destination(target, {}).url


@pytest.mark.parametrize(
    ("url", "expected_url"),
    [
        ("https://api.vendor.test", "https://api.vendor.test/"),
        ("HTTPS://API.Vendor.test/A", "https://api.vendor.test/A"),
        ("https://api.vendor.test./a", "https://api.vendor.test/a"),
        ("https://api.vendor.test:443/a#part", "https://api.vendor.test/a"),
        ("https://api.vendor.test/a%2Fb?sig=x%2By%2F%3D", "https://api.vendor.test/a%2Fb?sig=x%2By%2F%3D"),
        ("https://api.vendor.test/é ?q=a b", "https://api.vendor.test/%C3%A9%20?q=a%20b"),
        ("https://api.vendor.test//other.test/@x", "https://api.vendor.test//other.test/@x"),
    ],
)
def test_allowed_url_is_normalized(url, expected_url):
    assert str(get_destination_url(url)) == expected_url


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("https://xapi.vendor.test/", "xapi.vendor.test is not in"),
        ("https://api.vendor.test.other.test/", "api.vendor.test.other.test is not in"),
        ("https://sub.api.vendor.test/", "sub.api.vendor.test is not in"),
        ("https://api.vendor.test@other.test/", "other.test contains userinfo"),
        ("https://me@api.vendor.test/", "api.vendor.test contains userinfo"),
        ("https://other.test\\@api.vendor.test/", "contains userinfo"),
        ("https://other.test#@api.vendor.test/", "other.test is not in"),
        ("https://api.vendor.test../", "api.vendor.test. is not in"),
        ("https://api.vendor.test:8443/", "allowed origin for this host is https://api.vendor.test"),
        ("https://api.vendor.test:0/", "allowed origin for this host is"),
        ("http://api.vendor.test/", "allowed origin for this host is https://api.vendor.test"),
        ("wss://api.vendor.test/", "allowed origin for this host is"),
        ("https://ａpi.vendor.test/", "is not in"),
        ("https://api.vendor.test/\r\nHost: x", "control character"),
        ("https://api.ven\tdor.test/", "control character"),
        pytest.param("https://api.vendor.test/" + "a" * MAX_URL_LENGTH, "URL length .* exceeds", id="long"),
        ("file:///etc/hostname", "not a valid"),
        ("/v1/voices", "not a valid"),
        ("https://api.vendor.test:port/", "not a valid"),
        ("https://[api.vendor.test/", "not a valid"),
    ],
)
def test_denial_names_cause_and_omits_query(url, reason):
    with pytest.raises(EgressDeniedError, match=reason) as raised:
        get_destination_url(url + "?private=words")
    assert "words" not in str(raised.value)


URL_FRAGMENTS = ["https://", "http:", "api.vendor.test", "other.test", *"@:/\\#?.[]% \t", "443", "%2e", "。", "\ud800"]


@given(
    st.sampled_from(["", "https://", "https://api.vendor.test"]), st.lists(st.sampled_from(URL_FRAGMENTS), max_size=8)
)
def test_accepted_url_targets_allowed_origin(prefix, fragments):
    try:
        url = get_destination_url(prefix + "".join(fragments))
    except EgressDeniedError:
        return
    assert (url.scheme, url.raw_authority) == ("https", "api.vendor.test")
    assert url.raw_path_qs.startswith("/")
    assert all("!" <= character <= "~" for character in url.raw_path_qs)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("https://api.vendor.test/", 'write "api.vendor.test"'),
        ("api.vendor.test:443", 'write "api.vendor.test"'),
        ("api.vendor.test/v1", 'write "api.vendor.test"'),
        ("*.vendor.test", "wildcard"),
        ("10.0.0.1", "not an address"),
        ("0x7f.1", "not an address"),
        ("2130706433", "not an address"),
        ("localhost", "not a public host"),
        ("metadata.google.internal", "not a public host"),
        ("\u212aey.test", "ASCII"),
        ("", "ASCII"),
    ],
)
def test_invalid_host_rule_error_suggests_correction(rule, message):
    with pytest.raises(ValueError, match=message):
        parse_host_rule(rule)


def test_host_rule_is_normalized():
    assert parse_host_rule("API.Vendor.test.") == "api.vendor.test"


@pytest.mark.parametrize(
    "block", ["10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "198.18.0.0/15"]
)
def test_private_network_boundaries_are_exact(block):
    network = ipaddress.ip_network(block)
    first, last = network[0], network[-1]
    assert [is_public_address(str(address)) for address in (first - 1, first, last, last + 1)] == [
        True,
        False,
        False,
        True,
    ]


@pytest.mark.parametrize(
    "address",
    [
        *["0.0.0.0", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1", "fd00::1", "ff02::1", "2606:4700::1%eth0"],
        *["::ffff:127.0.0.1", "::ffff:8.8.8.8", "::10.0.0.1", "64:ff9b::a00:1", "2002:7f00:1::", "2001::1", "name"],
    ],
)
def test_special_and_ipv4_embedded_addresses_are_not_public(address):
    assert not is_public_address(address)
    assert is_public_address("2606:4700::1")
