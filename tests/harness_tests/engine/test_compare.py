import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from compilezoo.engine.compare import TOLERANCE, Trace, first_divergence, is_informative, spread
from compilezoo.engine.references import TieWatch

ROWS, STEPS, VOCABULARY = 2, 5, 16
seeds = st.integers(0, 2**31)
scales = st.sampled_from([1e-6, 1e-2, 1.0, 1e4])
places = st.tuples(st.integers(0, ROWS - 1), st.integers(0, STEPS - 1), st.integers(0, VOCABULARY - 1))


def random_logits(seed, scale=1.0):
    return torch.randn(ROWS, STEPS, VOCABULARY, generator=torch.Generator().manual_seed(seed)) * scale


def greedy(logits):
    return Trace(logits.argmax(dim=-1), logits)


def compare(reference, candidate):
    return first_divergence([greedy(reference)], [greedy(candidate)])


@given(seeds, scales)
def test_noise_within_tolerance_passes_at_any_scale(seed, scale):
    logits = random_logits(seed, scale)
    noise = random_logits(seed + 1).clamp(-1, 1) * 0.4 * TOLERANCE * spread(greedy(logits))[..., None].float()
    assert compare(logits, logits + noise) is None


@given(seeds, scales, st.lists(places, min_size=1, unique=True), st.floats(1.1, 1e4))
def test_earliest_wrong_logit_is_reported_at_any_scale(seed, scale, faults, size):
    logits = random_logits(seed, scale)
    candidate = logits.clone()
    for row, step, token in faults:
        candidate[row, step, token] += size * TOLERANCE * spread(greedy(logits))[row, step]
    at = compare(logits, candidate)
    assert (at.step - 1, at.row) == min((step, row) for row, step, _ in faults)
    assert at.gap == pytest.approx(size * TOLERANCE, rel=0.05)


@given(seeds, places, st.sampled_from([torch.nan, torch.inf, -torch.inf, torch.finfo().min]))
def test_non_finite_or_newly_banned_logit_never_passes(seed, place, value):
    logits = random_logits(seed)
    candidate = logits.clone()
    candidate[place] = value
    assert compare(logits, candidate).step == place[1] + 1


@given(seeds, st.sampled_from([-torch.inf, torch.finfo().min]))
def test_banned_tokens_do_not_widen_the_tolerance(seed, banned):
    logits = random_logits(seed)
    logits[..., :4] = banned
    assert is_informative(greedy(logits))
    assert compare(logits, logits) is None
    assert compare(logits, logits + 0.01) is not None


@given(seeds, st.floats(0, 0.9) | st.floats(1.1, 1e3))
def test_flipped_token_passes_only_on_a_tie(seed, lead):
    logits = random_logits(seed).double()
    logits[0, 2, :2] = 5.0
    logits[0, 2, 0] += lead * TOLERANCE * spread(greedy(logits))[0, 2]
    flipped = greedy(logits).tokens.clone()
    flipped[0, 2] = 1
    assert (first_divergence([greedy(logits)], [Trace(flipped, logits)]) is None) == (lead < 1)


def test_candidate_that_stops_early_diverges_at_the_missing_step():
    logits = random_logits(0)
    at = compare(logits, logits[:, :3])
    assert (at.step, at.gap) == (4, None)


@pytest.mark.parametrize("value", [0.0, torch.nan, torch.inf, -torch.inf])
def test_one_constant_step_makes_a_trace_uninformative(value):
    logits = random_logits(0)
    logits[1, 3] = value
    assert not is_informative(greedy(logits))


@pytest.mark.parametrize(
    ("scores", "is_tie"),
    [
        ([0.9, 0.5, 0.4, 0.1], False),
        ([0.9, 0.9, 0.4, 0.4], False),
        ([0.9, 0.5, 0.500001, 0.1], True),
        ([0.9, 0.0, 0.0, 0.0], True),
        ([0.9, -torch.inf, -torch.inf, -torch.inf], False),
        ([torch.inf, 0.5, 0.500001, 0.1], True),
    ],
)
def test_only_a_tie_at_the_edge_of_the_top_two_counts(scores, is_tie):
    with (watch := TieWatch()):
        torch.tensor([scores]).topk(k=2, dim=1)
    assert watch.saw_tie == is_tie
