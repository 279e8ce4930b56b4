"""Holds a call's logits against those of its references."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from compilezoo.engine.calls import Call
from compilezoo.engine.compare import (
    TOLERANCE,
    Trace,
    first_beyond_rounding,
    first_divergence,
    gaps,
    is_finite,
    is_informative,
    largest_gap,
    typical_error,
)
from compilezoo.engine.references import ERROR_FACTOR, ReferenceRun
from compilezoo.engine.rules import Violation
from compilezoo.engine.trace import Generation
from compilezoo.terms import Symptom

Index = tuple[slice, slice]  # rows and steps

_ALL = slice(None)
_UNSTEERED_FRAMES = 6
_TITLES = {"no_cache": "decoding without a cache", "dynamic_cache": "the default cache"}


@dataclass(frozen=True)
class Comparison:
    """Which logits of a reference stand for which of the call's."""

    reference: ReferenceRun
    of_reference: Index
    of_call: Index
    has_choices: bool = True

    @property
    def expected(self) -> Trace:
        return self.reference.generation.trace.cut(*self.of_reference)

    def up_to(self, steps: int) -> "Comparison":
        """For a call that raised. Its last choice may not have been made, so its logits alone count."""
        (rows, compared), (own_rows, _) = self.of_reference, self.of_call
        finished = slice(min(steps, compared.stop or steps))
        return Comparison(self.reference, (rows, finished), (own_rows, finished), has_choices=False)

    def gap(self, trace: Trace) -> float | None:
        actual = trace.cut(*self.of_call)
        if self._allowed is None or not is_finite(actual):
            return largest_gap([self.expected], [actual])
        return typical_error(self.expected, actual)

    def are_alike(self, one: Trace, other: Trace) -> bool:
        """Whether two paths are wrong in the same way."""
        shared = slice(min(one.tokens.shape[1], other.tokens.shape[1]))  # either may have raised
        one, other = (each.cut(steps=shared).cut(*self.of_call) for each in (one, other))
        if self._allowed is not None:
            return typical_error(one, other) <= self._allowed
        if rounding := self.reference.rounding:
            return first_beyond_rounding(one, other, rounding) is None
        return bool((gaps(one, other) <= TOLERANCE).all())

    def violation(self, trace: Trace) -> Violation | None:
        actual, call = trace.cut(*self.of_call), self.reference.call
        if not self.has_choices:
            actual = replace(actual, tokens=self.expected.tokens[:, : actual.tokens.shape[1]])
        if self._allowed is not None and is_finite(actual):
            if (error := typical_error(self.expected, actual)) <= self._allowed:
                return None
            eager = self._allowed / ERROR_FACTOR
            message = f"the logits lie {error:.2g} of their spread from float64, and eager's only {eager:.2g}"
            return Violation("mismatch", "wrong_logits", message, "compare_rounding()", reference=call)
        if self.reference.rounding and is_finite(actual):
            at = first_beyond_rounding(self.expected, actual, self.reference.rounding)
        else:
            at = first_divergence([self.expected], [actual])
        if at is None:
            return None
        is_whole = actual.logits.shape == self.expected.logits.shape  # then an infinite gap is a token banned in one
        symptom: Symptom = "missing_logits" if at.gap is None and not is_whole else "wrong_logits"
        message = f"differ from {_TITLES.get(self.reference.path, self.reference.path)}"
        if not is_finite(actual):
            symptom, message = "not_finite", "are not finite"
        assertion = f"compare(logits(expected){_source(self.of_reference)}, logits(output){_source(self.of_call)})"
        at = at.model_copy(update={"row": at.row + (self.of_call[0].start or 0)})
        compared = "processed scores" if call.compares_scores else "logits"
        return Violation("mismatch", symptom, f"the {compared} {message}", assertion, at, call)

    @property
    def _allowed(self) -> float | None:
        return self.reference.allowed_error


def uninformative(reference: ReferenceRun) -> Violation | None:
    if is_informative(reference.generation.trace):
        return None
    message, assertion = "the logits are not finite, or are all equal", "assert logits(expected).isfinite().all()"
    return Violation("mismatch", "not_finite", message, assertion, reference=reference.call)


def tokens_to_follow(call: Call, references: Sequence[ReferenceRun]) -> Trace | None:
    """A row that has no reference of its own follows the first."""
    traces: dict[int | None, Trace] = {}
    for reference in references:
        trace, follow = reference.generation.trace, reference.call.follow
        traces[reference.call.row] = trace if follow is None else replace(trace, tokens=follow)
    if None in traces or not traces:
        return traces.get(None)
    rows = [traces.get(row) or next(iter(traces.values())) for row in range(max(call.rows, len(traces)))]
    return Trace(torch.cat([trace.tokens for trace in rows]), torch.cat([trace.logits for trace in rows]))


def comparisons(call: Call, references: Sequence[ReferenceRun], generation: Generation) -> Iterator[Comparison]:
    for reference in references:
        expected, steps = reference.generation.trace, _ALL
        if not call.is_steered:  # after a tie the two runs go different ways
            shared = min(expected.tokens.shape[1], generation.trace.tokens.shape[1])
            row = reference.call.row
            tokens = generation.trace.tokens if row is None else generation.trace.tokens[row : row + 1]
            same = (expected.tokens[:, :shared] == tokens[:, :shared]).all(dim=0)
            steps = slice(int(same.cumprod(dim=0).sum()) + 1)
        elif not generation.is_steered:  # continuous frames cannot be forced, so rounding feeds back and grows
            steps = slice(_UNSTEERED_FRAMES)
        elif call.is_verbatim and expected.tokens.shape[1] == generation.trace.tokens.shape[1] + 1:
            steps = slice(generation.trace.tokens.shape[1])  # on CUDA, generate() may run one step too many
        # Without the prompt's tokens a call cannot know which ones the reference left out of its choice.
        has_choices = ("input_ids" in call.inputs) == ("input_ids" in reference.call.inputs)
        if call.ends:
            indices = ((slice(row, row + 1), slice(end)) for row, end in enumerate(call.ends))
            yield from (Comparison(reference, index, index, has_choices) for index in indices)
        elif (row := reference.call.row) is None:
            yield Comparison(reference, (_ALL, steps), (_ALL, steps), has_choices)
        else:
            height = len(expected.tokens)  # a row may have several codebooks
            yield Comparison(reference, (_ALL, steps), (slice(row * height, (row + 1) * height), steps))


def _source(index: Index) -> str:
    written = ", ".join(f"{each.start or ''}:{each.stop or ''}" for each in index)
    return "" if index == (_ALL, _ALL) else f"[{written}]"
