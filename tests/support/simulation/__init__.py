"""Instances in simulated time: real cores, clients and databases, with pretended I/O and tasks.

cluster.py is what a test holds. world.py is the clock and the wires, leaders.py carries out each
core's effects, nodes.py is the brokers and their tasks, and clients.py the way from a real client
to a core. chaos.py is random users and faults, and rules.py what must hold throughout.
"""
