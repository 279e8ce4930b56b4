"""The examples in the manual, for tests to run."""

import shlex
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[3]


def code_blocks(page, language, section=None):
    text = (ROOT / "docs" / page).read_text()
    text = text.split(f"\n## {section}\n")[1].split("\n## ")[0] if section else text
    blocks = [block for block in MarkdownIt().parse(text) if block.type == "fence" and block.info == language]
    assert blocks
    return [block.content for block in blocks]


def commands(block):
    return [shlex.split(line, comments=True) for line in block.splitlines()]


def steps(page, section=None):
    """Each command with its exit code, which is 0 unless a comment gives another."""
    lines = [line for block in code_blocks(page, "sh", section) for line in block.splitlines()]
    return [(shlex.split(line, comments=True), int(line.partition("# exits")[2] or 0)) for line in lines]
