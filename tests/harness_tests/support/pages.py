"""The examples in the manual, for tests to run."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[3]


def code_blocks(page, language):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), flags=re.M | re.S)
    assert blocks
    return blocks


def commands(block):
    return [shlex.split(line, comments=True) for line in block.splitlines()]
