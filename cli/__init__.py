"""The `nestor` command, one file a verb."""
