"""The probes of `make fixes`, on fixes that end their cause's failure and do harm elsewhere."""

import math
from dataclasses import replace
from pathlib import Path

import pytest

from compilezoo.patching.tree import Tree
from compilezoo.protocol.probes import Output, Probed, Work
from compilezoo.results.result import Case
from compilezoo.runner.run import Run
from compilezoo.workflows.fix import mend
from compilezoo.workflows.harm import compare, probe

HARMFUL = Path(__file__).with_name("harmful")
STEP = Work(operations=100, flops=10**9, allocated_bytes=10**6, host_reads=1)


def probed(values=(0.0, 2.0), raised=None, **work):
    gaps = {path: "it raised" for path in ("eager", "compiled") if path not in work}
    return Probed(outputs={"plain": Output(values=values, raised=raised)}, work=work, gaps=gaps)


@pytest.mark.parametrize(
    ("after", "moved"),
    [
        ((0.0, 2.00001), {}),
        ((0.5, 2.0), {"plain": 0.5}),
        ((0.0, math.nan), {"plain": math.inf}),
        ((0.0,), {"plain": math.inf}),
    ],
)
def test_a_change_beyond_rounding_is_measured_in_spreads(after, moved):
    assert compare(probed(), probed(after)).moved == moved


def test_only_a_call_that_worked_can_be_harmed():
    assert compare(probed(), probed(raised="KeyError")).harms == ["plain now raises KeyError"]
    assert compare(probed(raised="KeyError"), probed()).harms == []


@pytest.mark.parametrize("count", Work.model_fields)
def test_each_count_of_a_step_may_not_double(count):
    doubled = STEP.model_copy(update={count: 2 * getattr(STEP, count)})
    assert compare(probed(eager=STEP), probed(eager=STEP)).harms == []
    (harm,) = compare(probed(eager=STEP), probed(eager=doubled)).harms
    assert f"eager decode step's {count} grow" in harm
    (harm,) = compare(probed(eager=STEP), probed(eager=STEP, compiled=doubled)).harms
    assert f"compiled decode step's {count} grow" in harm


@pytest.mark.slow
@pytest.mark.usefixtures("reference_versions")
@pytest.mark.parametrize(
    ("cause", "architecture", "finding"),
    [
        ("convolution_reads_padding", "RecurrentGemmaForCausalLM", "packed"),
        ("scan_starts_from_zero", "MambaForCausalLM", "backward_through_cache now raises RuntimeError"),
        ("scan_starts_from_zero", "JambaForCausalLM", "backward_through_cache now raises RuntimeError"),
        ("positions_count_padding", "BartForConditionalGeneration", "position_ids now raises RuntimeError"),
        ("ctrl_reassigns_buffer", "CTRLLMHeadModel", "eager decode step's allocated_bytes grow"),
        ("loop_over_chosen_experts", "SwitchTransformersForConditionalGeneration", "compiled decode step's flops grow"),
    ],
)
def test_a_harmful_fix_is_caught(bundled, tmp_path, cause, architecture, finding):
    registry, tree = replace(bundled, fix_files={cause: HARMFUL / f"{cause}.toml"}), Tree.installed()
    assert mend(tree, registry, [cause]).applied == [cause]
    tree.copy_into(tmp_path)
    with Run(registry) as before, before.on_tree(tmp_path) as after:
        effects = compare(*(probe(run, Case(architecture=architecture)) for run in (before, after)))
    print(effects)
    assert any(finding in each for each in [*effects.harms, *effects.moved])
