"""Python calls on warm workers, which are jobs of an instance. docs/executor.md is its guide.

The brokers see only the jobs. Calls and results travel directly between the client and its workers.

In the client, `pool.py` is the public face and `engine.py` the thread behind it, which joins
`backlog.py` (which call goes where), `worker_jobs.py` (the workers as jobs) and `cache.py`. A
worker is `__main__.py` and `worker.py`. `messages.py` and `sockets.py` are what lies between the
two, and `versions.py` keeps both on the same code.
"""
