"""A follower's part of the store, which keeps most reads and fences away from the leader."""
