"""Token rules and stop conditions, as features that `pairs` adds to any call."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

from compilezoo.engine.calls import Call
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.loops import chooses_freely
from compilezoo.engine.rules import Observation, Violation
from compilezoo.engine.steps import Session, Step
from compilezoo.engine.trace import Generation, ModelRaised, returned
from compilezoo.scenarios.drafting import looping_text
from compilezoo.scenarios.needs import need_tokenizer
from compilezoo.scenarios.tokenizer import pass_tokenizer, word

TOKEN_RULES = ("token_rules", "saved_rules")  # as arguments, or in the generation config as a checkpoint has them
ENDINGS = ("end_token", "guarded_end", "stop_string")  # a guarded end is in begin_suppress_tokens, as Whisper's is

_ENDLESS_BEAMS = {"early_stopping": "never", "length_penalty": 10.0}  # so a row alone takes as many steps as its batch


def ruled(fixture: Fixture, features: Collection[str], call: Call) -> Call:
    """The rules ban none of the tokens that a script says, except at the first step."""
    if set(features).isdisjoint(TOKEN_RULES):
        return call
    script = looping_text(fixture)[1, 1:].tolist()
    banned, *others = (token for token in fixture.tokens(40, salt=1)[0].tolist() if token not in script)
    rules = {
        "begin_suppress_tokens": [*script[1:], *others],
        "suppress_tokens": [banned, *fixture.specimen.recipe.calling.arguments.get("suppress_tokens", [])],
        "bad_words_ids": [others[:1]],
    }
    options = dict(call.options)
    if "saved_rules" in features:
        call = replace(call, steps=(*call.steps, Step(saved_options, rules)))
    else:
        options |= rules
    if not call.is_steered:
        options["output_scores"] = True
    return replace(call, options=options, compares_scores=not (call.is_steered and chooses_freely(options)))


@contextmanager
def saved_options(session: Session, options: Mapping[str, Any]) -> Iterator[None]:
    """An assistant comes from a checkpoint of the same family, so it has them too."""
    with ExitStack() as patches:
        for model in (session.model, session.arguments.get("assistant_model", session.model)):
            patches.enter_context(patch.multiple(model.generation_config, **options))
        yield


def ended(fixture: Fixture, features: Collection[str], call: Call) -> Call:
    """Each row ends before its last step, with what it says there anyway.

    With drafts, a guarded end is the first token of the second round, and the others fall within that round's draft.
    """
    if set(features).isdisjoint(ENDINGS):
        return call
    if (plain := _reference(fixture, call)) is None:
        return call
    rows: list[list[int]] = plain.trace.tokens.tolist()
    last = 2 if "guarded_end" in features else len(rows[0]) // 2
    if "stop_string" in features:
        need_tokenizer(fixture)
        endings = [row[last - 1 : last + 1] for row in rows]
        options: dict[str, Any] = {"stop_strings": sorted({" ".join(map(word, ending)) for ending in endings})}
        call = replace(call, steps=(*call.steps, Step(pass_tokenizer)))
    else:
        endings = [row[last : last + 1] for row in rows]
        options = {"eos_token_id": sorted({token for (token,) in endings})}
    if "guarded_end" in features:
        options["begin_suppress_tokens"] = options["eos_token_id"]
    if "num_beams" in call.options:
        return replace(call, options={**call.options, **options, **_ENDLESS_BEAMS})

    call = replace(call, options={**call.options, **options}, keeps="output")
    if (stopped := _reference(fixture, call)) is None:
        return call
    ends = [_end_of(row, endings) for row in rows] if call.is_steered else ()
    return replace(call, ends=ends, rules=[partial(_ends_with, returned(stopped.output, "sequences")[:, -1].tolist())])


def _reference(fixture: Fixture, call: Call) -> Generation | None:
    """Where it raises, the part makes the same call and reports that."""
    try:
        return fixture.references.run(fixture.specimen, call, fixture.plain).generation
    except ModelRaised:
        return None


def _end_of(row: list[int], endings: Sequence[list[int]]) -> int:
    """A row may meet another's ending before its own. What it is fed after its end does not count."""
    return next(end for end in range(1, len(row) + 1) if any(row[:end][-len(each) :] == each for each in endings))


def _ends_with(tokens: list[int], seen: Observation) -> Violation | None:
    actual = returned(seen.generation.output, "sequences")[:, -1].tolist()
    if actual == tokens or not seen.is_right_so_far:
        return None
    assertion = f"assert output['sequences'][:, -1].tolist() == {tokens}, 'the rows end elsewhere'"
    return Violation("mismatch", "wrong_sequences", f"the rows should end in {tokens}, not {actual}", assertion)
