"""The only code that opens a network connection or handles a secret for a plugin. It never imports the runner."""
