"""The state directory: its database, output, logs and owner record."""
