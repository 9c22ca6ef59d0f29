"""Placeholders that were mistyped, or written as another tool has them, and so stay as they are."""

import os
import re
from collections.abc import Iterator, Sequence

from nestor.api._submit.array_options import Array
from nestor.api._submit.command_text import Script
from nestor.protocol.placeholders import fields, unknown_names
from nestor.protocol.spec import JobSpec

JOB_NAMES = (b"id", b"attempt")

_MEANT = {  # by what other tools call it
    **dict.fromkeys((b"i", b"idx", b"#", b"cc", b"task_id", b"taskid", b"array_index"), b"index"),
    **dict.fromkeys((b"line", b"entry", b".", b"/", b"//", b"/.", b"0", b"1"), b"item"),
    **dict.fromkeys((b"job", b"jobid", b"job_id"), b"id"),
}
_PERCENT = {b"a": "{index}", b"I": "{index}", b"A": "{id}", b"j": "{id}", b"J": "{id}"}
# Programs whose own language has braces or percent signs.
_OWN_SYNTAX = (
    rb"(?:^|[\0\s/|;(])(?:[gmn]?awk|jq|yq|find|fd|xargs|parallel|sed|grep|date|printf|stat|nestor)"
    rb"[\0\s]"
)


def review_command(argv: Sequence[bytes], script: Script, array: Array) -> Iterator[str]:
    names, line = array.names, b"\0".join(argv)
    used = {field.name for word in argv for field in fields(word, names)}
    has_own_syntax = bool(re.search(_OWN_SYNTAX, line))
    for word in argv:
        is_code = has_own_syntax or bool(re.search(rb"""[\s"'(]""", word))
        for name in unknown_names(word, names):
            if name in JOB_NAMES and not is_code:
                variable = "NESTOR_JOB_ID" if name == b"id" else "NESTOR_ATTEMPT"
                yield f"{_braced(name)} is replaced in options only; a program reads ${variable}"
            elif names:
                yield from _mistyped(name, names, is_code=is_code)
            elif _is_of_array(name) and b"nestor" not in line and (script.is_shell or not is_code):
                yield _no_array(name)
        if names and not used and not has_own_syntax:
            if b"{}" in word and (script.is_shell or not is_code):
                yield "{} stays as it is; write {item} for a line, or {index} for its number"
            for letter in re.findall(rb"(?:^|[_./=-])%([aA])(?![a-zA-Z0-9])", word):
                yield f"%{letter.decode()} stays as it is; write {_PERCENT[letter]}"
        yield from _left_to_the_shell(word, names, line)
    yield from _in_script(script, array)


def review_options(spec: JobSpec, cwd: bytes, array: Array) -> Iterator[str]:
    """`cwd` is as it was given."""
    names = [*array.names, *JOB_NAMES]
    paths = [path for path in (cwd, spec.input, spec.output, spec.error) if path]
    for path in paths:
        for name in unknown_names(path, names):
            if _is_of_array(name) and not array.indexes:
                yield _no_array(name)
            else:
                yield from _mistyped(name, names, is_code=False)
        if b"{}" in path:
            yield "{} stays as it is in a path; write {index}, {item} or {id}"
        for width, letter in re.findall(rb"%([0-9]{0,2})([aAjJINnstux])", path):
            hint = _PERCENT.get(letter, "").replace("}", f":0{int(width)}d}}" if width else "}")
            hint = hint or "{id}, {index} or {attempt}"
            yield f"%{(width + letter).decode()} stays as it is in a path; write {hint}"
        for variable in re.findall(rb"\$(?:\{\w+\}|[A-Za-z_]\w*)", path):
            yield (
                f"{os.fsdecode(variable)} stays as it is in a path, as no shell reads that; "
                "write out its value, or use {id} and {index}"
            )
    for _, value in spec.variables:
        for name in unknown_names(value, names) if array.indexes else ():
            yield from _mistyped(name, names, is_code=True)


def review_items(
    argv: Sequence[bytes], script: Script, spec: JobSpec, array: Array
) -> Iterator[str]:
    """Items that reach no program, or that a shell will take for code."""
    if not array.rows:
        return
    options = [spec.directory, spec.input, *(value for _, value in spec.variables)]
    words = [*argv, *filter(None, options)]
    is_passed = spec.variants or any(b"{" in word for word in words)
    is_read = re.search(rb"NESTOR_(ITEM|ARRAY_INDEX)", b" ".join([*argv, script.code]))
    may_be_read = b"/" in argv[0] and not script.text  # by a compiled program of one's own
    if not (is_passed or is_read or may_be_read):
        hint = _braced(array.names[2]) if array.columns else "{item}"
        yield f"every element runs the same command; write {hint} where its item belongs"
    if script.is_shell and not script.is_file and not re.fullmatch(rb"\{[^{}]*\}", script.text):
        bare = re.sub(rb"""'[^']*'|"[^"$`]*\"""", b"", script.text)
        for name in {f.name for f in fields(bare, array.names[1:]) if not f.format}:
            for index, values in array.elements():
                if re.search(rb"""[\s;&|<>()$`'"\\*?]""", values[name]):
                    yield (
                        f"the shell will read {_braced(name)} of element {index} as code, since "
                        f"it is {os.fsdecode(values[name])!r:.40}; write {_braced(name + b':q')} "
                        "to keep it text"
                    )
                    break


def _mistyped(text: bytes, names: Sequence[bytes], *, is_code: bool) -> Iterator[str]:
    """Code has braces of its own, so there only a close likeness counts."""
    name, colon, form = text.partition(b":")
    if colon and name in names:
        if not is_code or re.fullmatch(rb"%?[0-9.]+[a-z]?", form):
            yield f"{_braced(text)} has no format that Nestor knows; write one like :03d or :.2f"
        return
    if meant := _meant(name, names, is_code=is_code):
        yield f"{_braced(text)} stays as it is; did you mean {_braced(meant)}?"
    elif not is_code and re.fullmatch(rb"[A-Za-z_][\w.-]*", name):
        known = ", ".join(map(_braced, names))
        yield f"{_braced(text)} stays as it is; the placeholders here are {known:.200}"


def _meant(name: bytes, names: Sequence[bytes], *, is_code: bool) -> bytes | None:
    from difflib import get_close_matches

    def plain(text: bytes) -> str:
        return re.sub(r"[\s_-]", "", os.fsdecode(text).lower())

    if not is_code and (meant := _MEANT.get(name.lower())) in names:
        return meant
    by_plain = {plain(each): each for each in names}
    close = get_close_matches(plain(name[:100]), by_plain, 1, 0.85 if is_code else 0.75)
    return by_plain[close[0]] if close else None


def _left_to_the_shell(word: bytes, names: Sequence[bytes], line: bytes) -> Iterator[str]:
    for name in re.findall(rb"\$\{(\w+)\}", word):
        is_set = re.search(rb"\b%s=|\b(?:for|read) .*\b%s\b" % (name, name), line)
        if name in names and not is_set and name not in os.environb:
            yield f"${_braced(name)} is left to the shell, which has no such variable; drop the $"


def _in_script(script: Script, array: Array) -> Iterator[str]:
    if script.is_file and script.is_shell and b"nestor" not in script.code:
        for field in fields(script.code, array.names):
            yield (
                f"{_braced(field.name)} is not replaced inside {script.name}; pass it as an "
                "argument, or read $NESTOR_ARRAY_INDEX and $NESTOR_ITEM"
            )
            return


def _is_of_array(text: bytes) -> bool:
    return text.partition(b":")[0] in (b"index", b"item")


def _no_array(name: bytes) -> str:
    return f"{_braced(name)} stays as it is, as the job is no array; add --array or --each-line"


def _braced(name: bytes) -> str:
    return f"{{{os.fsdecode(name):.60}}}"
