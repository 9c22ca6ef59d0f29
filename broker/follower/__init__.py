"""The broker of every node but the leader's."""
