"""An ensemble on several hosts, under faults, judged by the evidence that its jobs leave.

`run` is the program: it starts a `cluster`, lets `users` submit to it, and applies a schedule of
`faults`. They and every `task` append to one file of `evidence`, which is all that `checker` reads.
"""
