import pytest

from isobooth import InvalidRequest, LoadError
from isobooth.bundling import Bundle
from isobooth_bridge.policy.manifest import MAX_HOSTS, Manifest
from isobooth_bridge.policy.permissions import Permissions
from isobooth_bridge.policy.settings import MAX_VALUE_LENGTH, InvalidSettingsError, check_settings
from tests.support.scripts import API_KEY, KEY, build_plugin, build_reporting_plugin, get_reported_value

REGION = {"key": "region", "type": "select", "options": ["eu", {"value": "us", "label": "US"}], "default": "eu"}
BASE_URL = {"key": "baseUrl", "type": "url"}


def build_manifest(**fields):
    return Manifest.model_validate({"modelProvider": {"kindId": "a", "displayName": "A"}, **fields})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"egress": "api.vendor.test"}, r"manifest\.egress: Input should be a valid list"),
        ({"egress": ["https://api.vendor.test/"]}, r'manifest\.egress\[0\]: .* write "api.vendor.test"'),
        ({"egress": ["{zone}.vendor.test"]}, "not a select setting"),
        ({"egress": [{"setting": "apiKey"}]}, "not a url setting"),
        ({"egress": [443]}, "must be a host name"),
        (
            {
                "egress": ["{region}.vendor.test", "one-more.test"],
                "settings": [{"key": "region", "type": "select", "options": [f"r{n}" for n in range(MAX_HOSTS)]}],
            },
            f"more than {MAX_HOSTS} hosts",
        ),
        ({"settings": [{**BASE_URL, "headers": ["X-Token"]}]}, "hosts and headers require type 'secret'"),
        ({"settings": [{**REGION, "options": []}]}, "options is required for type 'select'"),
        ({"egres": []}, r"manifest\.egres: Unknown field"),
        ({"modelProvider": {"displayName": "A"}}, r"manifest\.modelProvider\.kindId: Field required"),
        ({"modelProvider": {"kindId": "a/b", "displayName": "A"}}, r"manifest\.modelProvider\.kindId"),
        ({"modelProvider": {"kindId": "a", "displayName": "\ud800"}}, r"manifest\.modelProvider\.displayName"),
        ({"permissions": ["files"]}, r"manifest\.permissions: .*may not act as an agent"),
        ({"settings": [{"key": "a", "type": "date"}]}, r"manifest\.settings\[0\]\.type"),
        ({"settings": [{"key": "a", "type": "number", "max": 1, "default": 2}]}, "default must be at most 1"),
        ({"settings": [{**API_KEY, "auth": {"type": "basic", "username": {"setting": "apiKey"}}}]}, "not a text or"),
        ({"settings": [{**API_KEY, "auth": {"type": "oauth2", "tokenUrl": "http://a.test"}}]}, "must be an https URL"),
        ({"settings": [{**API_KEY, "endpoints": ["GET other.test/a"]}]}, "other.test, which is not its host"),
        ({"egress": [{"downloadsUnder": "com"}]}, "not a public host"),
        ({"settings": [API_KEY, API_KEY]}, "duplicate key apiKey"),
        ({"settings": [{**API_KEY, "hosts": ["other.test"]}]}, "must each be an entry of egress"),
        ({"settings": [{**API_KEY, "headers": ["Host"]}]}, "can't set the Host header"),
        ({"settings": [{**API_KEY, "default": "x"}]}, "can't have a default"),
        ({"settings": [{**REGION, "default": "mars"}]}, "one of the options"),
        (
            {"egress": ["{region}.vendor.test"], "settings": [{**REGION, "options": ["eu", "other.test/"]}]},
            "bare host name",
        ),
    ],
)
def test_invalid_manifest_error_names_field(runner, fields, message):
    with pytest.raises(LoadError, match=message):
        runner.load(build_plugin("voices() {}", **fields))


@pytest.mark.parametrize(
    ("bundle", "message"),
    [
        (Bundle("1"), "no manifest"),
        (build_plugin(""), "no method"),
        (build_plugin("voices() {}, maxTextLength: 0"), "maxTextLength"),
    ],
)
def test_load_rejects_script_that_is_not_a_plugin(runner, bundle, message):
    with pytest.raises(LoadError, match=message):
        runner.load(bundle)


def test_allow_hosts_rejects_other_manifest_hosts(runner):
    runner.load(build_plugin("voices() {}"), allow_hosts=["API.vendor.test", "cdn.vendor.test"])
    with pytest.raises(LoadError, match=r"asks for cdn\.vendor\.test"):
        runner.load(build_plugin("voices() {}"), allow_hosts=["api.vendor.test"])
    with pytest.raises(LoadError, match=r"asks for api\.vendor\.test"):
        runner.load(build_plugin("voices() {}"), allow_hosts=[])


def test_allow_hosts_applies_to_url_setting(runner):
    bundle = build_plugin("voices() {}", egress=[{"setting": "baseUrl"}], settings=[BASE_URL])
    plugin = runner.load(bundle, allow_hosts=["api.vendor.test"])
    plugin.provider({"baseUrl": "https://api.vendor.test/v1"})
    with pytest.raises(InvalidRequest, match=r"other\.test, which allow_hosts"):
        plugin.provider({"baseUrl": "https://other.test/v1"})


@pytest.mark.parametrize("pasted", [KEY, KEY + "\n", f"  {KEY}\r\n", f"\ufeff{KEY}\u200b"])
def test_secret_padding_is_stripped(pasted):
    [secret] = check_settings(build_manifest(settings=[API_KEY]), {"apiKey": pasted}).secrets
    assert secret.value.get_secret_value() == KEY
    assert KEY not in repr(secret)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "apiKey is required, and is missing"),
        ({"apiKey": " \n"}, "apiKey is required, and is empty"),
        ([KEY], "must be a mapping"),
        ({"apiKey": KEY + "a" * MAX_VALUE_LENGTH}, "apiKey exceeds"),
        ({"apiKey": KEY.encode()}, "apiKey must be a string"),
        ({"apiKey": f"{KEY}\n{KEY}"}, "apiKey contains a line break"),
        ({"api_key": KEY}, "no setting 'api_key'; this plugin has apiKey, region, baseUrl"),
        ({KEY: "apiKey"}, "no setting with that key"),
        ({"apiKey": KEY, "region": KEY}, "region must be one of eu, us"),
        ({"apiKey": KEY, "baseUrl": KEY}, "baseUrl must be a URL"),
        ({"apiKey": KEY, "baseUrl": ".[-]ü.[@/a"}, "baseUrl must be a URL"),
        ({"apiKey": KEY, "baseUrl": f"https://me:{KEY}@a.test"}, "baseUrl must not contain a username"),
        ({"apiKey": KEY, "baseUrl": "http://a.test"}, "private or plain HTTP"),
        ({"apiKey": KEY, "baseUrl": "https://10.0.0.1"}, "private or plain HTTP"),
        ({"apiKey": KEY, "baseUrl": "https://[::1]"}, "private or plain HTTP"),
        ({"apiKey": KEY, "baseUrl": "https://localhost"}, "private or plain HTTP"),
        ({"apiKey": KEY, "baseUrl": "https://0x7f.1"}, "canonical IP address"),
    ],
)
def test_invalid_setting_error_names_key_and_omits_value(values, message):
    manifest = build_manifest(
        egress=[{"setting": "baseUrl"}], settings=[{**API_KEY, "required": True}, REGION, BASE_URL]
    )
    with pytest.raises(InvalidSettingsError, match=message) as raised:
        check_settings(manifest, values)
    assert KEY not in str(raised.value)


def test_settings_determine_allowed_origins():
    manifest = build_manifest(egress=["{region}.vendor.test", {"setting": "baseUrl"}], settings=[REGION, BASE_URL])
    settings = check_settings(manifest, {"baseUrl": "HTTP://127.0.0.1:8880/v1/"}, ["http://127.0.0.1:8880"])
    assert settings.values == {"region": "eu", "baseUrl": "http://127.0.0.1:8880/v1"}
    assert set(map(str, settings.egress.allowed)) == {"https://eu.vendor.test", "http://127.0.0.1:8880"}


def test_widenings_list_added_permissions():
    old = Permissions.from_manifest(
        build_manifest(egress=["a.test", "b.test"], settings=[{**API_KEY, "hosts": ["a.test"]}])
    )
    new = Permissions.from_manifest(
        build_manifest(
            egress=["a.test", "b.test", "{region}.c.test"], settings=[{**API_KEY, "headers": ["X-Token"]}, REGION]
        )
    )
    assert old.widenings(old) == []
    assert new.widenings(old) == [
        "It can now reach eu.c.test.",
        "It can now reach us.c.test.",
        "apiKey can now go to b.test.",
        "apiKey can now go to eu.c.test.",
        "apiKey can now go to us.c.test.",
        "apiKey can now go in the x-token header.",
    ]


@pytest.mark.parametrize(
    ("pasted", "expected"),
    [
        ("https://a.test/openai/?api-version=2027-01-01", "https://a.test/openai?api-version=2027-01-01"),
        ("a.test/v1/", "https://a.test/v1"),
        ("a.test/v1?next=https://b.test", "https://a.test/v1?next=https://b.test"),
        ('"https://a.test/v1#section"', "https://a.test/v1"),
        ("<WSS://a.test:443/v1>", "https://a.test/v1"),
        ("https://bücher.test/v1", "https://xn--bcher-kva.test/v1"),
        ("localhost:8880/v1", "http://localhost:8880/v1"),
    ],
)
def test_pasted_url_is_normalized(pasted, expected):
    manifest = build_manifest(egress=[{"setting": "baseUrl"}], settings=[BASE_URL])
    assert check_settings(manifest, {"baseUrl": pasted}, ["http://localhost:8880"]).values == {"baseUrl": expected}


SCALARS = [
    {"key": "count", "type": "number", "min": 0, "max": 10, "integer": True, "default": 3},
    {"key": "flag", "type": "boolean", "default": True},
]


@pytest.mark.parametrize(
    ("values", "expected"),
    [({}, [3, True]), ({"count": 0, "flag": False}, [0, False]), ({"count": "1e1", "flag": "False"}, [10, False])],
)
def test_plugin_reads_numbers_and_booleans(runner, values, expected):
    script = 'return [await host.settings.get("count"), await host.settings.get("flag")]'
    provider = runner.load(build_reporting_plugin(script, settings=[API_KEY, *SCALARS])).provider(values)
    assert repr(get_reported_value(provider.voices())) == repr(expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"count": 11}, "count must be at most 10, not 11"),
        ({"count": -1}, "count must be at least 0"),
        ({"count": 1.5}, "count must be an integer"),
        ({"count": "nan"}, "count must be an integer"),
        ({"count": True}, "count must be an integer"),
        ({"count": [1]}, "count must be a number, not list"),
        ({"flag": "yes"}, "flag must be true or false"),
    ],
)
def test_invalid_number_or_boolean_is_rejected(values, message):
    with pytest.raises(InvalidSettingsError, match=message):
        check_settings(build_manifest(settings=SCALARS), values)


def test_stored_manifest_is_equal():
    secret = {**API_KEY, "endpoints": ["GET /a"], "auth": {"type": "oauth2", "tokenUrl": {"setting": "baseUrl"}}}
    manifest = build_manifest(egress=["a.test", {"downloadsUnder": "b.test"}], settings=[secret, BASE_URL, *SCALARS])
    assert Manifest.model_validate(manifest.model_dump(mode="json", by_alias=True, exclude_unset=True)) == manifest
