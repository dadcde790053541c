"""Reads the manual's pages. docs/architecture.md describes their format."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
GUIDES = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md"))]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
_FENCE = re.compile(r"(?:^<!-- ([^\n]*) -->\n+)?^( *)```(\w*)([^\n]*)\n(.*?)^\2```$", re.M | re.S)


@dataclass
class CodeBlock:
    comment: str
    language: str
    info: str
    text: str

    def parse_commands(self):
        lines = self.text.replace("\\\n", " ").splitlines()
        return [arguments for line in lines if (arguments := shlex.split(line, comments=True))]


def get_page_name(page):
    return page.relative_to(ROOT).as_posix()


def parse_blocks(page):
    matches = _FENCE.findall(page.read_text("utf-8"))
    return [
        CodeBlock(comment, language, info.strip(), text)
        for comment, _, language, info, text in matches
    ]


def read_prose(page):
    return _FENCE.sub("", page.read_text("utf-8"))
