"""Starts Nestor's processes by forking, since importing is most of what a short one costs.

A server imports all of Nestor once, and forks for each command that a test waits for. Such a
command forks its supervisor too, and that forks its leader and emulated followers. Each is a real
process with its own parent, descriptors, signals, command line and environment.

All else starts a new interpreter: launchers and tasks, children, `nestor.spawn`, the manual's
examples, the testbed, and a command whose environment would change how Python starts.
NESTOR_TEST_NO_FORKING=1 makes every process do so.
"""
