"""Writes the manual's tables of scenarios from their records. With --check it only says whether they are current."""

import re
import sys
from pathlib import Path

from compilezoo.catalogue.built_in import BUILT_IN
from compilezoo.catalogue.scenario import Classes
from compilezoo.files import write_atomically

DOCS = Path(__file__).parents[1] / "docs"
TABLE = re.compile(r"(?<=<!-- Written by `make tables`\. -->\n)(\|.*\n)*")


def bugs() -> list[list[str]]:
    rows = [[f"`{each.name}`", each.bug, each.parts] for each in BUILT_IN]
    return [["Scenario", "The bug that it is for", "Its parts"], *rows]


def tiers() -> list[list[str]]:
    """Scenarios that run on the same classes share a row."""
    groups: dict[tuple[str, str], list[str]] = {}
    for each in BUILT_IN[1:]:
        night = in_words(each.nightly) + (", and on their variants" if each.on_variants else "")
        groups.setdefault((in_words(each.commit), night), []).append(f"`{each.name}`")
    return [["Scenarios", "`commit`", "`nightly`"], *([", ".join(names), *cells] for cells, names in groups.items())]


def in_words(classes: Classes) -> str:
    ways = {"compiled": classes.compiled, "uncompiled": classes.uncompiled}
    return "; ".join(f"{way}: {', '.join(groups)}" for way, groups in ways.items() if groups)


def markdown(rows: list[list[str]]) -> str:
    head, *body = (f"| {' | '.join(row)} |\n" for row in rows)
    return "".join([head, "|---" * len(rows[0]) + "|\n", *body])


def main(checks_only: bool) -> None:
    for name, rows in (("checks.md", bugs()), ("running.md", tiers())):
        text = (DOCS / name).read_text(encoding="utf-8")
        current, count = TABLE.subn(markdown(rows).replace("\\", r"\\"), text)
        if count != 1:
            sys.exit(f"docs/{name} must hold the mark for its table once")
        if current != text and checks_only:
            sys.exit(f"docs/{name} is behind the scenarios' records: run `make tables`")
        if current != text:
            write_atomically(DOCS / name, current)


if __name__ == "__main__":
    main("--check" in sys.argv)
