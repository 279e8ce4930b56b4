"""The other side of each branch that a decoder takes on its config, and each cap and scale where it has an effect."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from compilezoo.compat.checkpoints import declared_values
from compilezoo.compat.features import Refused
from compilezoo.compat.sources import compared_strings
from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.compare import first_divergence, is_informative
from compilezoo.engine.drivers import (
    DEFAULT_CACHE,
    NO_CACHE,
)
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.steps import Session, Step
from compilezoo.engine.trace import ModelRaised
from compilezoo.scenarios.needs import FEW_TOKENS, if_offered, need_one_loop
from compilezoo.specimens.build import Specimen, with_text_config

Settings = dict[str, Any]

# These make a model no decoder, make it random, or say how it is stored or called.
_NO_SWITCH = re.compile(
    r".*(causal|bidirectional).*|is_.*|add_cross_attention|use_cache|tie_.*|output_.*|return_dict|bi_data|attn_type"
    r"|(model|problem)_type|.*(init|loss).*|second_expert_policy"
    r"|use_sliding_window"  # it would contradict layer_types
)
_CAP = re.compile(r".*(soft_?cap|clip|clamp|swiglu_limit).*")
_SCALE = re.compile(r".*(scale|scaling|scalar|multiplier)(_.*)?")
_CAPS = (0.5, 0.02)  # the first that changes the logits
_FACTOR = 1.5


def switches(fixture: Fixture) -> Iterator[Part | NotOffered]:
    need_one_loop(fixture)
    if fixture.is_own:
        raise Refused("its config is the user's, and stays as it is")
    config = fixture.specimen.original.config.get_text_config(decoder=True)
    for name, choices in switches_of(declared_values(config), compared_strings(type(config))).items():
        yield if_offered(name, partial(_switched, fixture, choices))
    for key, value in declared_values(config).items():
        if (
            key.startswith("output_") and value is False and key != "output_attentions"
        ):  # that one needs eager attention
            yield Part(f"{key}_on", [Call(fixture.prompt(-1), FEW_TOKENS)], [Step(turn_on, key)])


def turn_on(session: Session, key: str) -> None:
    """A checkpoint may have kept it from training. It asks for a further output, and must change no logit."""
    setattr(session.model.config.get_text_config(decoder=True), key, True)


def switches_of(config: Mapping[str, Any], strings: Mapping[str, set[str]]) -> dict[str, list[Settings]]:
    """By the part's name, the settings to try in turn. `strings` are those that the code compares a key with."""
    found: dict[str, list[Settings]] = {}
    biases: Settings = {}
    for key, value in config.items():
        if _NO_SWITCH.fullmatch(key):
            continue
        if isinstance(value, bool) and key.endswith("bias"):
            biases[key] = not value
        elif isinstance(value, bool):
            found[f"{key}_{'off' if value else 'on'}".lower()] = [{key: not value}]
        elif _CAP.fullmatch(key) and isinstance(value, int | float | None):
            found[key] = [{key: cap} for cap in _CAPS]
        elif _SCALE.fullmatch(key) and isinstance(value, int | float):
            found[key] = [{key: value * _FACTOR if isinstance(value, float) else value * 2}]
        elif isinstance(value, str):
            others = sorted(strings.get(key, set()) - {value})
            found |= {re.sub(r"\W", "_", f"{key}_{other}".lower()): [{key: other}] for other in others}
    return found | ({"biases": [biases]} if biases else {})


def _switched(fixture: Fixture, choices: Sequence[Settings], name: str) -> Part:
    call = Call(fixture.prompt(-1), FEW_TOKENS)
    for settings in choices:
        try:
            specimen = with_text_config(fixture.specimen, settings)
        except Exception as error:
            raise Refused("the model cannot be built so") from error
        if _changes_logits(fixture, specimen, call):
            return Part(name, [call], specimen=specimen)
    raise Refused("it does not change the tiny model's logits")


def _changes_logits(fixture: Fixture, switched: Specimen, call: Call) -> bool:
    """Without a cache first: a switch that only the caches raise on is a finding."""
    for driver in (NO_CACHE, DEFAULT_CACHE):
        with suppress(ModelRaised):
            before, after = (
                fixture.references.run(specimen, call, driver).generation.trace
                for specimen in (fixture.specimen, switched)
            )
            if is_informative(after):
                return first_divergence([before], [after]) is not None
    raise Refused("the tiny model does not generate so; other keys depend on it")
