"""A plugin's policy: its manifest, its settings, and the hosts and headers that they allow."""
