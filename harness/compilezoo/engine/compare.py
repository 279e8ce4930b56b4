"""Compares two runs token by token and logit by logit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from compilezoo.results.result import Divergence

TOLERANCE = 1e-4  # of the spread of the logits, in float32; healthy paths differ by about 1e-6
_BANNED = torch.finfo(torch.float32).min / 2  # models ban tokens with -inf or the lowest float


@dataclass(frozen=True)
class Trace:
    tokens: torch.Tensor  # [rows, steps]: what this run chose, whatever it was then made to follow
    logits: torch.Tensor  # [rows, steps, vocabulary]
    scores: torch.Tensor | None = None  # the logits as processed, where these steer the other runs

    def cut(self, rows: slice = slice(None), steps: slice = slice(None)) -> "Trace":
        scores = None if self.scores is None else self.scores[rows, steps]
        return Trace(self.tokens[rows, steps], self.logits[rows, steps], scores)


@dataclass(frozen=True)
class Rounding:
    """The gaps that a real checkpoint may have from its run in float64."""

    typical: float
    peak: float
    steps: int  # in a row for which the peak must be passed: in half precision a token may go to another expert


def with_logprobs(expected: Trace, tokens: torch.Tensor, logprobs: torch.Tensor) -> Trace:
    """A server tells only how likely its own tokens were. For all other logits, the expected ones stand in."""
    steps = min(tokens.shape[1], expected.logits.shape[1])
    tokens, logits = tokens[:, :steps], expected.logits[:, :steps]
    chosen = logprobs[:, :steps, None] + logits.logsumexp(dim=-1, keepdim=True)
    return Trace(tokens, logits.scatter(-1, tokens[..., None], chosen))


def spread(trace: Trace) -> torch.Tensor:
    """[rows, steps]: the standard deviation of the logits of the tokens that are not banned."""
    logits, banned = trace.logits.double(), trace.logits <= _BANNED
    count = (~banned).sum(dim=-1, keepdim=True)
    mean = logits.masked_fill(banned, 0).sum(dim=-1, keepdim=True) / count
    return ((logits - mean).masked_fill(banned, 0).square().sum(dim=-1) / count.squeeze(-1)).sqrt()


def is_informative(trace: Trace) -> bool:
    """Whether every step's logits are finite and not all equal."""
    spreads = spread(trace)
    return bool((spreads.isfinite() & (spreads > 0)).all())


def gaps(reference: Trace, candidate: Trace) -> torch.Tensor:
    """[rows, steps]: the largest difference in logits over the reference's spread; inf for NaN and missing steps."""
    result = torch.full(reference.tokens.shape, torch.inf, dtype=torch.float64)
    steps = min(reference.logits.shape[1], candidate.logits.shape[1])
    expected, actual = reference.logits[:, :steps].double(), candidate.logits[:, :steps].double()
    if expected.shape == actual.shape:
        difference = (expected - actual).abs().masked_fill((expected <= _BANNED) & (actual <= _BANNED), 0)
        result[:, :steps] = difference.amax(dim=-1) / spread(reference)[:, :steps]
    return result.masked_fill(result.isnan(), torch.inf)


def typical_error(exact: Trace, trace: Trace) -> float:
    """The median leaves out the few steps at which rounding sends a token to another expert."""
    errors = gaps(exact, trace)
    return float(errors.median() if errors.isfinite().all() else torch.inf)


def is_finite(trace: Trace) -> bool:
    """Banned tokens aside."""
    return bool(((trace.logits < torch.inf).all(dim=-1) & (trace.logits > _BANNED).any(dim=-1)).all())


def largest_gap(references: Sequence[Trace], candidates: Sequence[Trace]) -> float | None:
    return _finite(max(float(gaps(*pair).max()) for pair in zip(references, candidates, strict=True)))


def first_divergence(references: Sequence[Trace], candidates: Sequence[Trace]) -> Divergence | None:
    for call, (reference, candidate) in enumerate(zip(references, candidates, strict=True), start=1):
        gap = gaps(reference, candidate)
        rows, steps = gap.shape
        for step in range(steps):
            for row in range(rows):
                if gap[row, step] > TOLERANCE or _flipped_without_a_tie(reference, candidate, row, step):
                    return _divergence(reference, candidate, row, step, TOLERANCE).model_copy(update={"call": call})
    return None


def first_beyond_rounding(exact: Trace, candidate: Trace, rounding: Rounding) -> Divergence | None:
    """The median shows a fault that spoils most steps, and the peak one that sets in late or in one row."""
    gap = gaps(exact, candidate)
    for limit, steps, applies in (
        (rounding.peak, min(rounding.steps, gap.shape[1]), True),
        (rounding.typical, 1, typical_error(exact, candidate) > rounding.typical),
    ):
        beyond = (gap > limit).unfold(1, steps, 1).all(dim=-1).T.nonzero().tolist()
        if applies and beyond:
            step, row = beyond[0]
            return _divergence(exact, candidate, row, step, float(f"{limit:.2g}"))
    return None


def _divergence(reference: Trace, candidate: Trace, row: int, step: int, tolerance: float) -> Divergence:
    gap = gaps(reference, candidate)
    has_step = row < candidate.tokens.shape[0] and step < candidate.tokens.shape[1]
    return Divergence(
        call=1,
        row=row,
        step=step + 1,
        reference_token=int(reference.tokens[row, step]),
        candidate_token=int(candidate.tokens[row, step]) if has_step else -1,
        gap=_finite(float(gap[row, step])),
        tolerance=tolerance,
        gap_by_step=[_finite(value) for value in gap.amax(dim=0).tolist()],
    )


def _flipped_without_a_tie(reference: Trace, candidate: Trace, row: int, step: int) -> bool:
    expected, actual = reference.tokens[row, step], candidate.tokens[row, step]
    if expected == actual:
        return False
    logits = reference.logits[row, step].double()
    return not (logits[expected] - logits[actual]).abs() <= TOLERANCE * spread(reference)[row, step]


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
