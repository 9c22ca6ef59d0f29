"""A job tree in simulated time: real cores, request handlers and databases; fake processes.

world.py is the clock and the wires, nodes.py the brokers and their tasks, instances.py the shell
around each core, chaos.py the users and the faults, and rules.py what must hold throughout.
"""
