"""The README and the pages under docs/, read as Markdown."""

import re
from dataclasses import dataclass

from markdown_it import MarkdownIt

from support.data import REPOSITORY


@dataclass(frozen=True)
class Block:
    """A fenced block, or the comment `<!-- run: COMMAND -->`, which is a hidden one."""

    line: int
    language: str
    marks: tuple[str, ...]
    text: str


class Page:
    def __init__(self, path):
        self.path = path
        self.text = path.read_text()
        self._tokens = MarkdownIt().enable("table").parse(self.text)

    def __str__(self):
        return self.path.name

    def blocks(self):
        for token in self._tokens:
            if token.type == "fence":
                language, *marks = token.info.split() or [""]
                yield Block(token.map[0] + 1, language, tuple(marks), token.content)
            elif token.type == "html_block":
                for command in re.findall(r"<!-- run:\s(.*?)\s-->", token.content, re.DOTALL):
                    yield Block(token.map[0], "sh", (), command)

    def code_spans(self):
        return [token.content for token in self._inline() if token.type == "code_inline"]

    def links(self):
        targets = (token.attrGet("href") or token.attrGet("src") for token in self._inline())
        return [target for target in targets if target]

    def anchors(self):
        """What GitHub makes of the headings."""
        pairs = zip(self._tokens, self._tokens[1:], strict=False)
        titles = [title.content for token, title in pairs if token.type == "heading_open"]
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    def _inline(self):
        return [child for token in self._tokens for child in token.children or ()]


README = Page(REPOSITORY / "README.md")
PAGES = [README, *map(Page, sorted(REPOSITORY.glob("docs/*.md")))]
