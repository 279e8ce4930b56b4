"""Scenarios that decode with a step which transformers' own exporter has exported."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from compilezoo.compat.exporting import Exporter, export_decode_steps, exported_step, saved_onnx, saved_program
from compilezoo.compat.features import need_exporter, need_package
from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.drivers import COMPILED, DEFAULT_CACHE, UNCOMPILED, CompilingDriver
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import runs_a_graph
from compilezoo.engine.steps import Session, Step
from compilezoo.scenarios.executorch import executorch
from compilezoo.scenarios.needs import FEW_TOKENS, if_offered, need_cache, three_rows


def export_steps(session: Session, exporter: Exporter) -> None:
    is_static = "cache_implementation" in session.options
    export_decode_steps(session.model, exporter, is_static, session.counted)


def _for_any_size(exporter: Exporter) -> CompilingDriver:
    """Only the default cache can be exported for any batch and length."""
    return replace(EXPORTED, options={"use_cache": True}, steps=(Step(export_steps, exporter),), rules=(runs_a_graph,))


EXPORTED = replace(COMPILED, steps=(Step(export_steps, exported_step),), is_opaque=True)
SAVED_PROGRAM = _for_any_size(saved_program)
SAVED_ONNX = _for_any_size(saved_onnx)


def export(fixture: Fixture) -> Iterator[Part | NotOffered]:
    need_exporter()
    yield Part("exported_step", [Call(fixture.prompt())], drivers=(*UNCOMPILED, EXPORTED))
    yield if_offered("saved_program", partial(_saved, fixture, SAVED_PROGRAM))
    if fixture.is_own or fixture.specimen.recipe.stands_for_others:
        yield from executorch(fixture)


def export_onnx(fixture: Fixture) -> Iterator[Part | NotOffered]:
    def build(name: str) -> Part:
        need_exporter()
        need_package("onnxscript")
        need_package("onnxruntime")
        return _saved(fixture, SAVED_ONNX, name)

    yield if_offered("saved_onnx", build)


def _saved(fixture: Fixture, driver: CompilingDriver, name: str) -> Part:
    """The first call exports the step. The second has another batch and other lengths."""
    need_cache(fixture)
    calls = [Call(prompt, FEW_TOKENS) for prompt in (fixture.prompt(), three_rows(fixture, -1))]
    return Part(name, calls, drivers=(DEFAULT_CACHE, driver))
