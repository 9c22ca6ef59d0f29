"""The process of `nestor start`. It runs COMMAND, and starts a new leader if one dies."""
