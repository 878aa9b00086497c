"""Show what a plugin can do, before you trust it: its hash, publisher, methods, hosts, and where each secret can go.

The plugin's top-level code runs in the sandbox, with no network, to give its manifest. No method is called.

examples:
  isobooth review ./acme-voice
  isobooth review acme-2.js --against acme-1.js    (exits with 1 for a widening or a changed signature)
"""

import argparse
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from isobooth.cli.call_setup import open_runner
from isobooth.cli.options import add_plugin_options, add_publisher_option, add_runner_options
from isobooth.cli.output import ExitCode, print_json
from isobooth.text.escaping import escape_controls

if TYPE_CHECKING:
    from isobooth import Plugin
    from isobooth_bridge.policy.manifest import Manifest
    from isobooth_bridge.policy.permissions import Permissions, SecretScope

_MIN_HOST_GROUP_SIZE = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.usage = "%(prog)s PLUGIN [options]"
    parser.add_argument("--against", metavar="OLD", help="an earlier version; shows what the upgrade widens")
    add_plugin_options(parser)
    add_publisher_option(parser)
    add_runner_options(parser, network=False)


def run_command(arguments: argparse.Namespace) -> int:
    """Runs the command with the parsed `arguments` and returns its exit code."""
    from isobooth_bridge.policy.permissions import ANY_ENDPOINT

    with open_runner(arguments) as runner:
        plugin = runner.load(
            arguments.plugin,
            allow_hosts=arguments.allow_host,
            reveal=arguments.reveal,
            allow_endpoints=[ANY_ENDPOINT],
            trusted_publishers=arguments.trusted_publisher,
        )
        old_plugin = (
            None if arguments.against is None else runner.load(arguments.against, allow_endpoints=[ANY_ENDPOINT])
        )
    widenings = [] if old_plugin is None else plugin.permissions.widenings(old_plugin.permissions)
    if old_plugin is not None and old_plugin.publisher not in (None, plugin.publisher):
        new_signature = f"signed by {plugin.publisher}" if plugin.publisher else "unsigned"
        widenings.append(f"It is {new_signature}, but the earlier version is signed by {old_plugin.publisher}.")

    if arguments.json:
        comparison = {} if old_plugin is None else {"against": _serialize_plugin(old_plugin), "widenings": widenings}
        print_json({**_serialize_plugin(plugin), "revealed": arguments.reveal, **comparison})
    else:
        print(_format_plugin_review(plugin))
        trust = "trusted" if arguments.trusted_publisher else "not checked against a --trusted-publisher"
        print(f"Signed   by {plugin.publisher} ({trust})" if plugin.publisher else "Signed   no")
        for key in arguments.reveal:
            print(
                escape_controls(f"With --reveal, the plugin holds {key} itself, and can send it anywhere listed above.")
            )
        if old_plugin is not None:
            print(*map(escape_controls, _format_comparison(plugin, old_plugin, widenings)), sep="\n")
    return ExitCode.FINDINGS if widenings else ExitCode.OK


def _format_plugin_review(plugin: Plugin) -> str:
    bundle = plugin.bundle
    return format_bundle_review(
        plugin.manifest, plugin.permissions, plugin.methods, sha256=bundle.sha256, size=bundle.size
    )


def format_bundle_review(
    manifest: Manifest, permissions: Permissions, methods: Sequence[str], *, sha256: str, size: int
) -> str:
    """Returns the escaped, multi-line review of the bundle with this `manifest`, `permissions` and `methods`."""
    provider = manifest.model_provider
    readable_settings = [f"{setting.key} ({setting.type})" for setting in manifest.settings if setting.type != "secret"]
    secrets = [line for secret in permissions.secrets for line in _format_secret_lines(secret, permissions)]
    downloads = [f"URLs under {domain} that those hosts return" for domain in permissions.download_domains]
    sections = {
        "Plugin": [f"{provider.kind_id} ({provider.display_name})"],
        "SHA-256": [sha256],
        "Size": [f"{size:,} bytes"],
        "Methods": [", ".join(methods) or "none"],
        "Hosts": _format_host_lines(permissions.hosts) or ["none: it has no network"],
        "Fetches": downloads,
        "Tokens": list(permissions.token_endpoints),
        "Secrets": secrets or ["none"],
        "Approval": [f"{endpoint} is not a voice endpoint" for endpoint in permissions.extra_endpoints],
        "Reads": readable_settings or ["no setting"],
    }
    return "\n".join(
        f"{'' if index else title:<9}{escape_controls(line)}"
        for title, lines in sections.items()
        for index, line in enumerate(lines)
    )


def _format_secret_lines(secret: SecretScope, permissions: Permissions) -> list[str]:
    allows_all_hosts = len(secret.hosts) >= _MIN_HOST_GROUP_SIZE and secret.hosts == permissions.hosts
    host_lines = ["every host above"] if allows_all_hosts else _format_host_lines(secret.hosts) or ["no host"]
    lines = [secret.key, f"  to {host_lines[0]}", *(f"     {line}" for line in host_lines[1:])]
    if secret.hosts and secret.headers:
        lines.append(f"  in {', '.join(secret.headers)}")
    if secret.auth:
        lines.append(f"  used by the host {secret.auth}")
    hosts_by_endpoints: dict[tuple[str, ...], list[str]] = {}
    for host, endpoints in secret.group_endpoints().items():
        hosts_by_endpoints.setdefault(tuple(endpoint.format_for_host("") for endpoint in endpoints), []).append(host)
    for endpoint_texts, hosts in hosts_by_endpoints.items():
        if len(hosts_by_endpoints) > 1:
            more = f" and {len(hosts) - 1} more" if len(hosts) >= _MIN_HOST_GROUP_SIZE else ""
            lines.append(f"  on {hosts[0] + more if more else ', '.join(hosts)}")
        if endpoint_texts == ("GET /**", "HEAD /**", "POST /**"):
            endpoint_texts = ("GET, HEAD and POST of any path",)
        indent = "    " if len(hosts_by_endpoints) > 1 else "  "
        lines += [f"{indent}for {text}" for text in endpoint_texts or ["no endpoint"]]
    if secret.needs_reveal:
        lines.append("  needs reveal: the plugin works only if it holds the real value")
    return lines


def _format_host_lines(hosts: Sequence[str]) -> list[str]:
    """Groups `hosts` that differ only in their first label, so that a host of another domain is easy to notice."""
    hosts_by_domain: dict[str, list[str]] = {}
    for host in hosts:
        hosts_by_domain.setdefault(host.partition(".")[2], []).append(host)
    lines = []
    for domain, domain_hosts in hosts_by_domain.items():
        if domain and len(domain_hosts) >= _MIN_HOST_GROUP_SIZE:
            labels = ", ".join(host.partition(".")[0] for host in domain_hosts)
            lines.append(f"{len(domain_hosts)} hosts under {domain}:")
            lines += textwrap.wrap(labels, 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
        else:
            lines += [f"{host} (the origin in that setting)" if host.startswith("<") else host for host in domain_hosts]
    return lines


def _format_comparison(plugin: Plugin, old_plugin: Plugin, widenings: list[str]) -> list[str]:
    if plugin.bundle.sha256 == old_plugin.bundle.sha256:
        return ["", "The two are the same bundle."]
    lines = ["", f"Against {old_plugin.manifest.model_provider.kind_id} {old_plugin.bundle.sha256[:12]}:"]
    lines += [f"  widens: {widening}" for widening in widenings] or ["  widens nothing"]
    lines += [f"  adds the method {method}" for method in plugin.methods if method not in old_plugin.methods]
    lines += [f"  drops the method {method}" for method in old_plugin.methods if method not in plugin.methods]
    return lines


def _serialize_plugin(plugin: Plugin) -> dict[str, Any]:
    return {
        "kind_id": plugin.manifest.model_provider.kind_id,
        "display_name": plugin.manifest.model_provider.display_name,
        "sha256": plugin.bundle.sha256,
        "size": plugin.bundle.size,
        "publisher": plugin.publisher,
        "methods": plugin.methods,
        **plugin.permissions.model_dump(mode="json"),
        "settings": [
            {"key": setting.key, "type": setting.type, "required": setting.required}
            for setting in plugin.manifest.settings
        ],
    }
