"""What the core does for the requests of users."""
