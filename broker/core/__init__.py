"""The core: all that a leader decides, with no I/O. core.py is the way in.

Its packages import only downwards, in this order:

    requests/   what each request does, as a procedure
    instance/   opening and finishing
    fan_out/    parent/    child/    client_jobs.py    features, which own their state
    nodes/      the nodes, and what they hold after a break
    jobs/       the path of a plain job, which knows the features only as hooks
    model/      the data, the timers and the procedures
"""
