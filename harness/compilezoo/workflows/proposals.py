"""Guesses the cause of a new failure from what the registry says of equal ones."""

from collections import defaultdict
from functools import cached_property

from compilezoo.registry.loading import Registry
from compilezoo.registry.rows import Row
from compilezoo.registry.schema import Explained
from compilezoo.results.result import Environment, Failure, Result
from compilezoo.runner.expectations import CaseExpectations, matches, recorded_as


class Proposals:
    def __init__(self, registry: Registry, environment: Environment) -> None:
        self._registry, self._environment = registry, environment

    def cause_of(self, result: Result, failure: Failure) -> Explained | None:
        """Proposes the cause that all rows of equal failures share, or else that of a rule."""
        candidates = self._rows[recorded_as(result), failure.part]
        causes = {row.cause for row in candidates if matches(row, failure)}
        if len(causes) == 1:
            return Explained(cause=causes.pop())
        rule = CaseExpectations(result, result.traits, self._registry, self._environment).suggest(failure)
        return Explained(cause=rule.cause, reason=rule.reason) if rule else None

    @cached_property
    def _rows(self) -> dict[tuple[str, str | None], list[Row]]:
        """The rows with a cause that is not retired, by scenario and part."""
        found: dict[tuple[str, str | None], list[Row]] = defaultdict(list)
        retired = self._registry.retired_causes(self._environment.transformers)
        for architecture in self._registry.listings:
            for row in self._registry.rows(architecture):
                if row.cause and row.cause not in retired:
                    for part in row.part:
                        found[row.scenario, part].append(row)
        return found
