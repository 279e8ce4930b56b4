"""When --zoo-changed may keep a compiled stage, with Llama in a copy of transformers that the tests edit."""

import shutil
from contextlib import contextmanager
from functools import partial

import pytest

from compilezoo.registry.loading import load_registry
from compilezoo.results.result import Case
from compilezoo.runner.reuse import RememberingZoo
from compilezoo.runner.store import Store
from edited_transformers import edited, importing_from, link_transformers, with_a_line_in

CASE = Case(architecture="LlamaForCausalLM", backend="eager")
MODEL, CACHES, GENERATION = "models/llama/modeling_llama.py", "cache_utils.py", "generation/utils.py"
# A switch that only Dynamo would notice.
SWITCH = """
BREAKS = False
_forward = LlamaMLP.forward
def _switched(self, x):
    if BREAKS:
        torch._dynamo.graph_break()
    return _forward(self, x)
LlamaMLP.forward = _switched
"""


@contextmanager
def runner(copy, store):
    with importing_from(copy), RememberingZoo(load_registry(), retries=0, store=Store(store), tier="commit") as zoo:
        yield zoo


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rehearsal")
    copy = link_transformers(folder / "src" / "transformers")
    source = (copy / MODEL).read_text()
    (copy / MODEL).unlink()
    (copy / MODEL).write_text(source + SWITCH)
    with runner(copy, folder / "store") as zoo:
        assert zoo.run(CASE)[0].outcome == "pass"
    return copy, folder / "store"


def replacing(old, new):
    return lambda path: path.read_text().replace(old, new)


def test_the_compiled_stage_outlives_edits_that_no_decode_step_meets(measured, tmp_path):
    copy, store = measured[0], shutil.copytree(measured[1], tmp_path / "store")
    new_class = (copy / CACHES).read_text() + "\nclass NewLayer(StaticLayer):\n    def update(self): ...\n"
    new_line = with_a_line_in(copy / GENERATION, "GenerationMixin._sample")
    with edited(copy / CACHES, new_class), edited(copy / GENERATION, new_line):
        with runner(copy, store) as zoo:
            assert zoo.reuse(CASE) is None
            result, verdict = zoo.rehearse(CASE)
            assert (result.rehearsed, result.graphs, verdict.status) == (True, 1, "pass")
        with runner(copy, store) as zoo:
            assert not zoo.reuse(CASE)[0].rehearsed
        with edited(copy / MODEL, with_a_line_in(copy / MODEL, "_switched")), runner(copy, store) as zoo:
            assert (zoo.reuse(CASE), zoo.rehearse(CASE)) == (None, None)


SLOW = partial(pytest.param, marks=pytest.mark.slow)
OVERRIDE = """
def _update(self, *arguments):
    torch._dynamo.graph_break()
    return Cache.update(self, *arguments)
StaticCache.update = _update
"""


@pytest.mark.parametrize(
    ("file", "edit"),
    [
        pytest.param(MODEL, replacing("BREAKS = False", "BREAKS = True"), id="constant"),
        SLOW(MODEL, replacing("def rotate_half", "@torch.compiler.disable\ndef rotate_half"), id="decorator"),
        SLOW(CACHES, lambda path: path.read_text() + OVERRIDE, id="override"),
        SLOW(CACHES, replacing("torch._dynamo.mark_static_address(self.keys)", "pass"), id="uncompiled code"),
        SLOW(GENERATION, replacing("return can_compile", "return False"), id="never compiled"),
    ],
)
def test_it_is_compiled_again_after_an_edit_that_only_a_compiler_would_notice(measured, tmp_path, file, edit):
    copy, store = measured[0], shutil.copytree(measured[1], tmp_path / "store")
    with edited(copy / file, edit(copy / file)), runner(copy, store) as zoo:
        assert (zoo.reuse(CASE), zoo.rehearse(CASE)) == (None, None)
        assert zoo._tracing["cpu"].replies, "it was not even rehearsed"
        result, _ = zoo.run(CASE)
        assert result.outcome == "fail" or result.hinders_capture
