"""Every feature, through each interface, on inputs of three sizes."""
