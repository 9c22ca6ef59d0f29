"""How a rule's resources become a job's options, and how its arguments are quoted."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from snakemake_executor_plugin_nestor.quoting import requote
from snakemake_executor_plugin_nestor.resources import UnfitError, job_options
from snakemake_interface_executor_plugins.utils import format_cli_arg

POOLS = {"core", "memory", "gpu", "io", "licence"}
PLAIN = {"name": "align", "once": True, "cores_per_task": 1}


def options(name="align", threads=1, priority=0, is_group=False, pools=POOLS, **resources):
    rule = {"name": name, "threads": threads, "priority": priority, "resources": resources}
    return job_options(SimpleNamespace(**rule, is_group=lambda: is_group), pools)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"threads": 0, "gpu": 0, "runtime": 0, "licence": 0}, {}),
        ({"tmpdir": "<TBD>", "mem_mb": "<TBD>", "disk_mb": 9, "api_calls": 1}, {}),
        ({"threads": 4, "runtime": 90}, {"cores_per_task": 4, "time_limit": 5400}),
        ({"mem_mb": 1500, "gpu": "2"}, {"mem": 1_500_000_000, "gpus_per_node": 2}),
        ({"mem_mb": 1500, "pools": {"core"}}, {}),
        (
            {"threads": 8, "cpus_per_task": 2, "mem_mb_per_cpu": 3, "mem_mb": 1000},
            {"cores_per_task": 2, "mem_per_task": 6_000_000},
        ),
        ({"threads": 8, "cpus_per_task": 2, "is_group": True}, {"cores_per_task": 8}),
        ({"nodes": 2, "tasks": 6, "mpi": "mpirun"}, {"nodes": 2, "tasks": 6}),
        ({"nodes": 2, "tasks_per_node": 3}, {"nodes": 2, "tasks_per_node": 3}),
        ({"io_mb_per_s": 200}, {"io": 200_000_000}),
        ({"io_mb_per_s": 2, "nestor_filesystem": "scratch"}, {"io": {"scratch": 2_000_000}}),
        ({"licence": 2, "core": 7}, {"resources": {"licence": 2}}),
        ({"nestor_requires": "a100,^slow"}, {"requires": "a100,^slow"}),
        ({"name": "51bd5caa-9c01-4779-b390-48e54373608a_zip_sort"}, {"name": "zip_sort"}),
        ({"priority": -2.6}, {"priority": -3}),
        ({"priority": sys.maxsize}, {"priority": 10**9}),
    ],
    ids=str,
)
def test_a_rule_becomes_options(rule, expected):
    assert options(**rule) == PLAIN | expected


@pytest.mark.parametrize("amount", ["a100:2", -1])
def test_an_amount_must_be_a_number(amount):
    with pytest.raises(UnfitError, match=f"gpu is {amount!r}; give a whole number"):
        options(gpu=amount)


def test_a_shell_reads_the_arguments_that_snakemake_meant():
    words = ["a b", "it's $HOME `id`", "q\"'; echo x", "back\\slash", "tab\there", "é"]
    words += [Path("it's $HOME"), Path("a b\\c"), Path("a b\\")]
    command = "printf '%s/' " + requote(format_cli_arg("--flag", words))
    printed = subprocess.check_output(command, shell=True, text=True)
    assert printed.split("/") == ["--flag", *map(str, words), ""]
