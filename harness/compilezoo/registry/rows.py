"""What is expected of a class: one row for each way in which a scenario was seen to fail."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, field_validator, model_validator

from compilezoo.catalogue import position_of
from compilezoo.registry.schema import (
    DEFAULT_VARIANT,
    Folded,
    Justified,
    KnownStage,
    Pin,
    Scope,
    Table,
    Text,
    known_scenario,
    require_error_keys,
)
from compilezoo.terms import FailureKind, ScenarioName, Severity, Stage, Symptom, depth_of, severity_of

ANY = "*"
_DETAILS = ("symptom", "exception", "function")


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _part_name(name: str) -> str:
    if not name.replace(ANY, "_").isidentifier():
        raise ValueError(f"must be the name of a part, not {name!r}")
    return name


PartName = Annotated[str, Folded, AfterValidator(_part_name)]
KnownScenario = Annotated[ScenarioName, Folded, AfterValidator(known_scenario)]


class Row(Scope, Justified):
    """One failure, in each listed part and call and in no other. A `*` stands for any text."""

    scenario: KnownScenario
    part: Annotated[list[PartName], BeforeValidator(_listed), Field(min_length=1)]
    call: Annotated[list[PositiveInt], BeforeValidator(_listed), Field(min_length=1)] = Field([1])
    from_call: PositiveInt | None = None  # in place of `call`: this one or any later
    stage: KnownStage
    kind: Annotated[FailureKind, Folded]
    symptom: Annotated[Literal[Symptom, "*"], Folded] | None = None
    exception: Text | None = None
    function: Text | None = None
    in_reference: bool = False
    by_chance: bool = False  # it comes and goes with the seed, so a run need not show it
    variant: str = DEFAULT_VARIANT  # in a file, the table's name says this

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        require_error_keys(self.kind, self.exception, self.function)
        if self.from_call and self.call != [1]:
            raise ValueError("give `call` or `from_call`, not both")
        return self

    @staticmethod
    def of(found: Pin, **fields: Any) -> "Row":
        """The row of exactly one failure that a run found."""
        facts = found.model_dump(include={"stage", "kind", "in_reference", *_DETAILS})
        return Row.model_construct(**facts, part=found.parts, call=[found.call or 1], **fields)

    @staticmethod
    def like(pin: Pin, **fields: Any) -> "Row":
        """The row of every failure that fits a pin, in which whatever is left out is left open."""
        facts = pin.model_dump(include={"stage", "kind", "in_reference"})
        facts |= {key: getattr(pin, key) or ANY for key in _details_of(pin.kind)}
        facts |= {"part": pin.parts or [ANY], "from_call": pin.call or 1}
        return Row.model_construct(**facts | fields)

    @property
    def failure(self) -> Pin:
        """The row as a pin, as an entry's headline would give it."""
        details = {key: None if getattr(self, key) == ANY else getattr(self, key) for key in _DETAILS}
        if self.kind == "exception":
            details |= {"exception": self.exception, "function": self.function}
        parts: list[str] | str | None = None
        if self.part != [ANY]:
            parts = self.part if len(self.part) > 1 else self.part[0]
        first_call = self.from_call or min(self.call)
        place = {"part": parts, "call": first_call if first_call > 1 else None, "in_reference": self.in_reference}
        facts: dict[str, Any] = {"kind": self.kind, "stage": self.stage} | details | place
        return Pin.model_construct(None, **facts)

    @property
    def severity(self) -> Severity:
        return severity_of(self.kind, self.failure.symptom)

    @property
    def is_exact(self) -> bool:
        patterns = (*self.part, *(getattr(self, key) or "" for key in _DETAILS))
        return self.from_call is None and not any(ANY in pattern for pattern in patterns)

    @property
    def sets_flag(self) -> bool:
        return (self.scenario, self.variant) == ("forward", DEFAULT_VARIANT) and not self.scope

    def matches(self, found: Pin) -> bool:
        """Whether this row stands for `found`, which is one failure of a run."""
        if (found.kind, found.stage) != (self.kind, self.stage):
            return False
        is_whole = found.part is not None  # the oldest records name no part, and not every detail
        for key in _DETAILS:
            wanted, given = getattr(self, key), getattr(found, key)
            if (given or is_whole) and not _fits(given or "", wanted or ""):
                return False
        if not is_whole:
            return True
        call = found.call or 1
        is_in_call = call >= self.from_call if self.from_call else call in self.call
        is_in_part = any(_fits(name, pattern) for name in found.parts for pattern in self.part)
        return is_in_part and is_in_call and found.in_reference == self.in_reference

    def anywhere(self) -> Self:
        """Returns a row for the same symptom in any part and call."""
        return self.model_copy(update={"part": [ANY], "call": [1], "from_call": 1})

    def split(self) -> list[Self]:
        """Splits the row into one for each part and call."""
        places = product(self.part, self.call)
        return [self.model_copy(update={"part": [part], "call": [call]}) for part, call in places]


class Expectations(Table):
    """The rows of one class or variant. Up to the stage that was measured, whatever they leave out must not fail."""

    measured: dict[KnownScenario, KnownStage] = Field({})
    failures: list[Row] = Field([])

    @field_validator("failures", mode="before")
    @classmethod
    def _names_no_variant(cls, rows: Any) -> Any:
        if isinstance(rows, list) and any(isinstance(row, dict) and "variant" in row for row in rows):
            raise ValueError('a variant has a table of its own, such as ["LlamaForCausalLM.yarn"]')
        return rows

    def has_measured(self, scenario: ScenarioName, stage: Stage) -> bool:
        return scenario in self.measured and depth_of(stage) <= depth_of(self.measured[scenario])


def merged(rows: Iterable[Row]) -> list[Row]:
    """Returns the same failures in the fewest rows, in an order that does not depend on how they came."""
    calls: dict[tuple[str, str], tuple[Row, set[int]]] = {}
    for place in (place for row in rows for place in row.split()):
        _, its_calls = calls.setdefault((_all_but_the_place(place), place.part[0]), (place, set()))
        its_calls.update(place.call)
    groups: dict[tuple[str, tuple[int, ...]], Row] = {}
    for (rest, part), (row, its_calls) in sorted(calls.items(), key=lambda item: item[0]):
        key = rest, tuple(sorted(its_calls))
        parts = [*groups[key].part, part] if key in groups else [part]
        groups[key] = row.model_copy(update={"part": parts, "call": sorted(its_calls)})
    return sorted(groups.values(), key=_order)


def _all_but_the_place(row: Row) -> str:
    return repr([value for key, value in sorted(vars(row).items()) if key not in ("part", "call")])


def _order(row: Row) -> tuple[object, ...]:
    return position_of(row.scenario), depth_of(row.stage), row.call, row.part, _all_but_the_place(row)


def _fits(text: str, pattern: str) -> bool:
    return text == pattern or (ANY in pattern and fnmatchcase(text, pattern))


def _details_of(kind: FailureKind) -> tuple[str, ...]:
    if kind == "exception":
        return _DETAILS
    if kind == "graph_break":
        return "exception", "function"
    return ("symptom", "function") if kind == "not_captured" else ("symptom",)
