"""What a scenario asks of a model, as data."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch

from compilezoo.engine.drivers import DEFAULT_CACHE, LADDER, NO_CACHE, Driver
from compilezoo.engine.rules import Rule
from compilezoo.engine.steps import Step
from compilezoo.specimens.build import Specimen
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.specimens.media import BATCH, Prompt
from compilezoo.terms import SkipKind


@dataclass(frozen=True, eq=False)
class Call:
    """One call of generate(). On every path it must give the logits of its references.

    A field with `compare=False` says how the call is judged. All others are the key of a reference's run.
    """

    inputs: Prompt
    new_tokens: int = NEW_TOKENS
    options: Mapping[str, Any] = field(default_factory=dict)
    steps: tuple[Step, ...] = ()
    follow: torch.Tensor | None = None  # [rows, new tokens]: to force in place of the reference's own choice
    is_steered: bool = True  # otherwise generate() chooses by itself, and its own output is compared
    is_verbatim: bool = False  # a user's: no token is banned, and its options alone say how it chooses and when it ends
    compares_scores: bool = False  # what the logits processors make of the logits, in place of these
    keeps: Literal["output", "cache_contents", "memory"] | None = None  # for the rules

    references: Sequence["Call"] | None = field(default=None, compare=False)  # by default the call itself
    rules: Sequence[Rule] = field(default=(), compare=False)  # what else must hold
    row: int | None = field(default=None, compare=False)  # the row of the batch that this reference runs alone
    ends: Sequence[int] = field(default=(), compare=False)  # how many new tokens each row has, where rows end early
    decode: Callable[[torch.Tensor], list[str]] | None = field(default=None, compare=False)  # its tokens, as texts

    @property
    def rows(self) -> int:
        return len(self.inputs["attention_mask"]) if "attention_mask" in self.inputs else BATCH

    @property
    def rounds(self) -> bool:
        return any(step.rounds for step in self.steps)

    def varied(self, **changes: Any) -> "Call":
        """A changed call that must still give what this one gives."""
        return replace(self, references=[self], **changes)

    def after(self, *steps: Step) -> "Call":
        """The same call, with further steps that its references do not take."""
        references = [self] if self.references is None else self.references
        return replace(self, references=references, steps=(*self.steps, *steps))


@dataclass(frozen=True)
class Part:
    """Calls that are made in order on one fresh model, once with each driver."""

    name: str
    calls: Sequence[Call]
    set_up: Sequence[Step] = ()  # on every path, before the driver's own steps
    drivers: Sequence[Driver] = LADDER  # each adds one thing to the one before, and inherits its failures
    reference: Sequence[Driver] = (NO_CACHE, DEFAULT_CACHE)  # the first that is not in doubt
    reference_set_up: Sequence[Step] = ()
    specimen: Specimen | None = None  # in place of the fixture's
    half_dtype: torch.dtype | None = None  # the specimen's, where rounding decides what is allowed
    excuses: Literal["nothing", "refusals", "errors"] = "refusals"  # what makes it not applicable, and no failure
    first_call: int = 1  # where the calls are counted on from another part's


@dataclass(frozen=True)
class NotOffered:
    """A part that this model has no use for, or that needs a missing package."""

    name: str
    reason: str
    kind: SkipKind = "not_offered"
    drivers: Sequence[Driver] = LADDER


@dataclass(frozen=True)
class Search:
    """A part whose layout Hypothesis draws, and shrinks when it fails."""

    name: str
    layouts: Any  # a strategy
    part_for: Callable[[Any, Any], Part]  # gets the fixture, and the layout that was drawn
    drivers: Sequence[Driver] = LADDER


@dataclass(frozen=True)
class Pairs:
    """Features that must work alone and in every pair. A part is named after its features, as `beams_with_chunks`."""

    factors: Sequence[Sequence[str]]  # a part has one feature of each at most
    invalid: Collection[Sequence[str]]  # pairs that cannot meet
    part_for: Callable[[Any, Collection[str], str], Part]  # gets the fixture, the features and the part's name
    dominant: Collection[str] = ()  # each makes the call so different that it stands only for that feature's pairs

    @property
    def features(self) -> list[str]:
        return [feature for factor in self.factors for feature in factor]

    @staticmethod
    def name_of(features: Sequence[str]) -> str:
        return "_with_".join(features)

    def features_in(self, name: str) -> tuple[str, ...]:
        """Returns none for the name of any other part."""
        features = tuple(name.split("_with_"))
        return features if set(features) <= set(self.features) else ()
