"""All the advice on one request."""

import os
from collections.abc import Container, Iterator, Sequence

from nestor.api._submit.advice.scripts import review_script, srun_advice
from nestor.api._submit.array_options import Array
from nestor.api._submit.command_text import Script
from nestor.protocol.invocation import obstacle_to_fan_out
from nestor.protocol.spec import JobSpec


def review_spec(spec: JobSpec, cwd: bytes, array: Array) -> Iterator[str]:
    """`cwd` is as it was given."""
    if spec.fan_out and (obstacle := obstacle_to_fan_out(spec)):
        yield f"the array runs without --fan-out, as {obstacle}"
    if b"-" in (spec.input, spec.output, spec.error):
        yield "- names a file called -, not a standard stream; leave the option out for that"
    if cwd or spec.input or spec.output or spec.error or spec.variables:
        from nestor.api._submit.advice.placeholders import review_options

        yield from review_options(spec, cwd, array)


def review_words(
    argv: Sequence[bytes], script: Script, spec: JobSpec, array: Array, variables: Container[bytes]
) -> Iterator[str]:
    """The command's own words, and any script among them."""
    line = b"\0".join(argv)
    if argv and os.path.basename(argv[0]) == b"srun" and b"SLURM_JOB_ID" not in variables:
        yield srun_advice("the command")
    if b"$" in line and not script.text:
        yield from review_script(Script.of("the command", line, is_shell=True), spec, variables)
    if array.indexes or b"{" in line:
        from nestor.api._submit.advice.placeholders import review_command, review_items

        yield from review_command(argv, script, array)
        yield from review_items(argv, script, spec, array)
