"""The operations that the leader serves from its database and its files, without the core."""
