"""Runs cases over seeds and fresh processes, to see how often a verdict changes."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, product

from compilezoo.errors import COULD_NOT_RUN, FAILED
from compilezoo.results.result import Case, Result
from compilezoo.runner.verdict import Verdict


@dataclass(frozen=True)
class Repeated:
    """The runs of one class or variant."""

    name: str
    runs: int
    checked: int
    unexpected: list[tuple[Result, Verdict]]


def sample_of(cases: Sequence[Case], size: int | None) -> list[Case]:
    """Draws `size` of the cases, and the same ones in every run."""
    return random.Random(0).sample(cases, min(size, len(cases))) if size else list(cases)


def repetitions(cases: Sequence[Case], seeds: int, times: int) -> list[Case]:
    return [case.model_copy(update={"seed": seed}) for case, seed, _ in product(cases, range(seeds), range(times))]


def by_model(answers: Iterable[tuple[Result, Verdict]]) -> Iterator[Repeated]:
    for name, group in groupby(answers, key=lambda answer: answer[0].name):
        its = list(group)
        unexpected = [(result, verdict) for result, verdict in its if not verdict.agrees]
        yield Repeated(name, len(its), sum(result.was_checked for result, _ in its), unexpected)


def repeat_exit_code(models: Sequence[Repeated]) -> int:
    if any(model.unexpected for model in models):
        return FAILED
    return 0 if any(model.checked for model in models) else COULD_NOT_RUN
