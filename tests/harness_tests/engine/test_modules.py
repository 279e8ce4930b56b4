"""A mismatch names the first module whose output differs."""

import pytest

from compilezoo.registry.loading import load_registry
from compilezoo.reports import text
from compilezoo.results.result import Case
from compilezoo.runner.cases import run_case
from compilezoo.workflows.audit import audit_architecture
from helpers import TRUE, configure, write_registry


@pytest.fixture
def failing(zoo, tmp_path):
    def run(name, backend, module="module_models"):
        entry = f'[{name}]\nkind = "decoder-only"\n{TRUE}\nmodule = "{module}"\n'
        zoo.registry = load_registry(write_registry(tmp_path, entry))
        result, verdict = run_case(zoo, Case(architecture=name, backend=backend))
        return result.failure, text.describe(result, verdict, zoo.registry)

    return run


@pytest.mark.parametrize(
    ("model", "stage", "module"),
    [
        (("WrongStaticCache", "none", "broken_models"), "static_cache", "model.rotary_emb"),
        (("WrongNormWhenCompiled", "eager"), "dynamo", "model.layers.1.post_attention_layernorm"),
    ],
)
def test_innermost_wrong_module_is_named(failing, model, stage, module):
    failure, description = failing(*model)
    assert (failure.stage, failure.module) == (stage, module)
    assert f"{module} is the first whose output differs" in description


def test_mismatch_that_watching_hides_says_so(failing):
    failure, description = failing("WrongUnlessWatched", "none")
    assert (failure.kind, failure.module) == ("mismatch", None)
    assert "the mismatch vanishes when the modules' outputs are watched" in description


@pytest.mark.usefixtures("reference_versions")
@pytest.mark.parametrize("architecture", ["T5ForConditionalGeneration", "Lfm2ForCausalLM"])
def test_planted_faults_are_traced_to_their_module(zoo, architecture):
    trials = audit_architecture(
        zoo, architecture, ["lost_write", "stale_cross_attention", "stale_recurrent_state"], seed=0
    ).trials
    assert len({trial.planted_in for trial in trials}) > 1
    assert [trial.module for trial in trials] == [trial.planted_in for trial in trials]


@pytest.mark.slow
def test_fault_of_inductor_alone_is_narrowed_to_its_node(failing, zoo):
    configure(zoo, narrows=True)
    failure, _ = failing("WrongLowering", "inductor")
    assert failure.stage == "inductor"
    assert "lowering of the graph node" in failure.narrowed_to
    assert "asinh" in failure.narrowed_to
