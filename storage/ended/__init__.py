"""What stands in for the leader of an instance that has ended, in the process of a client."""
