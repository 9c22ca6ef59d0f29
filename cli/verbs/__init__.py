"""The verbs of the `nestor` command, one file each."""
