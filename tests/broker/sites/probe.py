"""Runs on the testbed, and prints what each process makes of its allocation as a line of JSON.

`probe.py launch [SSH_HOST...]` starts `probe.py report` on the other hosts, like `nestor start`.
"""

import json
import os
import socket
import subprocess
import sys
import time

from nestor.broker.sites import detect, ssh_site


def report(site, arguments):
    view = {"hostname": socket.gethostname(), "arguments": arguments}
    if site is not None:
        end = site.end_time()
        view |= {
            "hosts": site.hosts,
            "own": site.own_host(socket.gethostname()),
            "minutes_left": end and round((end - time.time()) / 60),
            "step": [step.rank, [host.name for host in step.hosts]]
            if (step := site.step())
            else [None, []],
            "step_cpus": os.environ.get("SLURM_CPUS_ON_NODE"),
            "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
        }
    os.write(1, json.dumps(view).encode() + b"\n")


def launch(site):
    others = [host for host in site.hosts if host != site.own_host(socket.gethostname())]
    argv = [sys.executable, __file__, "report", "{host}", "it's $HOME"]
    environ = site.launch_environment(os.environ)
    launchers = [
        subprocess.Popen(words, env=environ) for words in site.launch_commands(others, argv)
    ]
    sys.exit(max(launcher.wait() for launcher in launchers))


if __name__ == "__main__":
    verb, *arguments = sys.argv[1:]
    site = ssh_site(arguments) if verb == "launch" and arguments else detect()
    report(site, arguments)
    if verb == "launch":
        launch(site)
