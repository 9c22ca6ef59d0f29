"""The tree that joins an instance's brokers.

A follower says Hello to the leader, which gives it a session and a parent in the tree. A session
runs end to end, and the brokers in between only pass its packets on. Nothing is ever sent twice: a
gap in the sequence ends the session, and the next begins with an inventory of the node, from which
the core works out what was lost.

The leader's side is leader/hub.py, with membership.py. A follower's is uplink.py and relay.py.
"""
