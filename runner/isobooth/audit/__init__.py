"""The self-check behind `isobooth audit`. It imports nothing, because a fork server imports this package too."""
