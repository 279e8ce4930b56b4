"""The work of one decode step, at the widths of a real model. At tiny widths, a copy of a whole table costs nothing."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from transformers import GenerationMixin

from compilezoo.compat.compiling import compile_config, find_backend
from compilezoo.compat.generating import Step, generating_modules, tap_decoding
from compilezoo.compat.hollow import Hollow, in_bfloat16
from compilezoo.engine.drivers import COMPILED
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.loops import Finished
from compilezoo.engine.trace import call_arguments
from compilezoo.errors import HarnessError, error_line
from compilezoo.protocol.probes import Work
from compilezoo.protocol.requests import Compilation
from compilezoo.specimens.build import Specimen, Subject, as_specimen
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.specimens.real_widths import real_widths

_COUNTED_STEP = 3  # the first is prefill, and the second may still set things up


def count_work(fixture: Fixture) -> Iterator[tuple[str, Work | str]]:
    """Eager and compiled. Text says why it could not be counted."""
    # With graph breaks allowed, a model that cannot be compiled whole has a count too.
    compiled = compile_config(find_backend("eager"), Compilation("eager", fullgraph=False))
    paths = {
        "eager": fixture.plain.options,
        "compiled": {**COMPILED.options, "compile_config": compiled},
    }
    for path, options in paths.items():
        try:
            with Hollow() as hollow:
                work: Work | str = _decode_step(_wide(fixture), options, hollow)
        except Exception as error:
            work = error_line(error)
        yield path, work


def _wide(fixture: Fixture) -> Specimen:
    tiny = fixture.specimen
    model = in_bfloat16(type(tiny.original), real_widths(tiny.original.config)).eval()
    # A decode step is the same after text alone.
    is_text_enough = "text" in fixture.modalities(0) and fixture.generates(fixture.prompt(media=False), new_tokens=2)
    recipe = replace(tiny.recipe, inputs=[]) if is_text_enough else tiny.recipe
    return replace(as_specimen(model, recipe, "cpu", tiny.seed), is_real=True)


def _decode_step(specimen: Specimen, options: Mapping[str, Any], hollow: Hollow) -> Work:
    """All that generate() does from one forward call's end to the next one's, in the last of its decoders."""
    subject = Subject(specimen.original, specimen.recipe.calling)
    decoders = subject.decoders[-1:] or generating_modules(subject.model)
    steps: list[tuple[Any, Work]] = []

    def note(step: Step) -> None:
        if not steps or step.decoder is steps[0][0]:
            steps.append((step.decoder, hollow.take_work()))
        if len(steps) == _COUNTED_STEP:
            raise Finished

    with ExitStack() as taps, suppress(Finished):
        for decoder in decoders:
            if isinstance(decoder, GenerationMixin):
                taps.enter_context(tap_decoding(decoder, lambda _: None, note))
        arguments = call_arguments(subject.calling, options, NEW_TOKENS)
        subject.model.generate(**copy.deepcopy(specimen.prompt(0)) | arguments)
        raise HarnessError("generate() ended before the step that is counted")
    return steps[-1][1]
