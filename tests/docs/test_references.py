"""The manual's links lead somewhere, and it names exactly the verbs, flags and API that exist."""

import re
from urllib.parse import urlsplit

import click
import pytest

from nestor import api
from nestor.cli.group import nestor as root
from support.manual import PAGES, README, Page

FLAG = re.compile(r"(?<![\w-])(?:--[a-z][\w-]*|-[A-Za-z](?![A-Za-z]))")


def _commands(command, words=()):
    context = click.Context(command, **root.context_settings)
    options = [option for option in command.get_params(context) if isinstance(option, click.Option)]
    shown = [option for option in options if not option.hidden]
    yield words, {flag for option in shown for flag in option.opts + option.secondary_opts}
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            if not (verb := command.get_command(context, name)).hidden:
                yield from _commands(verb, (*words, name))


FLAGS = dict(_commands(root))
SPANS = [span for page in PAGES for span in page.code_spans()]


def _flags_for(span):
    """Those that a span such as `logs --follow` may name; None if it is another program's."""
    first = span.removeprefix("nestor ").split()[0]
    if first.startswith("-"):
        return set().union(*FLAGS.values())
    meant = [flags for words, flags in FLAGS.items() if first in words]
    return FLAGS[()].union(*meant) if meant else None


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_resolve(page):
    for link in map(urlsplit, page.links()):
        if not link.scheme:
            target = page.path.parent / link.path if link.path else page.path
            assert target.exists()
            assert not link.fragment or link.fragment in Page(target).anchors()


def test_the_readme_lists_every_page():
    assert {f"docs/{page}" for page in PAGES if page is not README} <= set(README.links())


def test_every_verb_is_in_the_reference():
    (commands,) = [page for page in PAGES if str(page) == "commands.md"]
    for words in filter(None, FLAGS):
        spans = commands.code_spans() if len(words) == 1 else SPANS
        name = re.compile(rf"(nestor )?({words[0]} )?{words[-1]}\b")
        assert any(map(name.match, spans)), words


def test_every_public_name_and_method_is_in_the_guide_to_the_api():
    (guide,) = [page for page in PAGES if str(page) == "python.md"]
    named = set(re.findall(r"\w+", " ".join(guide.code_spans())))
    members = {name for each in (api.Client, api.Job) for name in dir(each) if name[0] != "_"}
    assert {*api.__all__, *members} - named == set()


def test_every_flag_is_documented():
    named = {flag for span in SPANS if _flags_for(span) for flag in FLAG.findall(span)}
    long_flags = {flag for flags in FLAGS.values() for flag in flags if flag.startswith("--")}
    assert long_flags - named == set()


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_every_documented_flag_exists(page):
    for span in page.code_spans():
        if flags := _flags_for(span):
            assert set(FLAG.findall(span)) <= flags, span
