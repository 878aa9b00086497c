"""Errors of bridge operations. No message contains a secret or a query string."""


class BridgeError(Exception):
    """Base class of the bridge's errors."""


class EgressDeniedError(BridgeError):
    """The egress or secret policy denies the request."""


class InvalidArgumentError(BridgeError):
    """The plugin passed an invalid argument."""


class LimitExceededError(BridgeError):
    """A limit was exceeded. This ends the call, and the plugin cannot catch it."""


class OverloadError(BridgeError):
    """The runner's shared budget has no capacity left for this account or plugin. The plugin cannot catch it."""


class NetworkError(BridgeError):
    """The connection to the vendor failed, or its response was malformed."""


class CredentialRejectedError(BridgeError):
    """A token endpoint rejected a secret, or the secret is malformed. The plugin cannot catch it."""
