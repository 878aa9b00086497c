"""Programs that the audit runs in other processes."""
