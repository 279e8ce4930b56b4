"""An edit that every path shares moves the sketches, and rounding or another order of construction does not."""

import pytest
import torch
import transformers
from transformers.models.llama import modeling_llama

from checkouts import git, linked_checkout
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.measuring import measure
from compilezoo.engine.run import Engine
from compilezoo.results.moves import Moved, move_between
from compilezoo.results.result import Result
from compilezoo.scenarios.preparing import scenario_function
from compilezoo.specimens.build import build_specimen
from edited_transformers import edited
from records import save

LLAMA = "LlamaForCausalLM"


@pytest.fixture
def measured(bundled):
    def measured(name=LLAMA, scenario="forward", change=lambda model: None, seed=0):
        specimen = build_specimen(getattr(transformers, name), bundled.recipe(name), seed=seed)
        change(specimen.original)
        found = measure(Engine(Fixture(specimen)), scenario_function(scenario))
        return Result(**dict(found), architecture=name, scenario=scenario, backend="none", seed=seed, expected=True)

    return measured


def scale_logits(model):
    model.get_output_embeddings().register_forward_hook(lambda _module, _inputs, logits: logits * 1.01)


def scale_attention(model):
    model.model.layers[-1].self_attn.scaling *= 1.01


def scale_decode_steps(model):
    model.model.norm.register_forward_hook(
        lambda _module, _inputs, states: states * (1.01 if states.shape[1] == 1 else 1)
    )


@pytest.mark.parametrize("change", [scale_logits, scale_attention, scale_decode_steps])
def test_a_scale_that_is_one_percent_off_shows(measured, change):
    changed = measured(change=change)
    move = move_between(measured(), changed)
    assert (changed.outcome, move.parts[0]) == ("pass", "short_prompts")
    assert 1e-3 < move.gap < 3e-2


@pytest.mark.parametrize("name", [LLAMA, "MixtralForCausalLM", "T5ForConditionalGeneration", "MambaForCausalLM"])
@pytest.mark.parametrize("scenario", ["forward", "beam"])
def test_rounding_stays_quiet(measured, name, scenario):
    def nudge(model):
        for weight in model.parameters():
            weight.data = torch.nextafter(weight.data, torch.randn_like(weight))

    before, after = measured(name, scenario), measured(name, scenario, nudge)
    assert before.sketches != after.sketches
    assert move_between(before, after) is None


def test_another_order_of_construction_stays_quiet(measured, monkeypatch):
    before, build = measured(), modeling_llama.LlamaMLP.__init__

    def reordered(mlp, config):
        torch.rand(7)
        build(mlp, config)
        mlp._modules = dict(reversed(mlp._modules.items()))

    monkeypatch.setattr(modeling_llama.LlamaMLP, "__init__", reordered)
    assert measured().sketches == before.sketches


def test_another_tiny_model_is_not_comparable(measured):
    def widen(model):
        model.model.extra = torch.nn.Parameter(torch.zeros(5))

    before = measured()
    assert "parameters, and has" in move_between(before, measured(change=widen)).why
    assert "other values" in move_between(before, measured(change=lambda model: model.lm_head.weight.data.mul_(2))).why
    assert move_between(before, measured(seed=1)).why == "the seeds differ"
    assert "no sketch" in move_between(before.model_copy(update={"sketches": {}}), before).why


def test_diff_says_what_moved_behind_a_recorded_failure(measured, cli, monkeypatch):
    before = measured(scenario="options")
    monkeypatch.setattr(modeling_llama, "rotate_half", lambda states: states.roll(states.shape[-1] // 2, dims=-1))
    after = measured(scenario="options")
    assert (before.outcome, isinstance(move_between(before, after), Moved)) == ("fail", True)
    assert cli("diff", save("old.json", before), save("same.json", before))[0] == 0
    code, output = cli("diff", "old.json", save("new.json", after))
    assert (code, f"{LLAMA} (options): moved by" in output) == (1, True), output


def test_a_path_that_turns_wrong_in_another_way_has_moved(measured, monkeypatch):
    before, update = measured("LEDForConditionalGeneration"), transformers.StaticLayer.update
    assert move_between(before, measured("LEDForConditionalGeneration")) is None
    monkeypatch.setattr(
        transformers.StaticLayer, "update", lambda layer, keys, values, *_: update(layer, keys, -values)
    )
    assert move_between(before, measured("LEDForConditionalGeneration")).parts == ["short_prompts on static_cache"]


@pytest.mark.slow
def test_check_against_a_commit_names_the_first_module(cli, tmp_path):
    tree = linked_checkout(tmp_path / "checkout")
    source = (file := tree / "src/transformers/models/llama/modeling_llama.py").read_text()
    file.unlink()
    file.write_text(source)
    for arguments in (["init"], ["add", "-A"], ["commit", "-m", "Base"]):
        git(tree, *arguments)
    check = ("check", LLAMA, "--variant=default", "--backend=none", "--against=HEAD", f"--tree={tree}")
    code, output = cli(*check)
    assert (code, "HEAD: the output is the same" in output, "moved" in output) == (0, True, False), output
    file.write_text(source.replace("(-x2, x1)", "(x2, -x1)"))
    code, output = cli(*check)
    assert (code, "HEAD: moved by" in output, ", edited)" in output) == (1, True, True), output
    assert "model.layers.0.self_attn is the first whose output differs" in output


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--against=HEAD~1"], "name the checkout with --tree"), (["--against=HEAD", "--tree=."], "not a checkout")],
)
def test_check_refuses_a_side_that_it_cannot_find(cli, options, message):
    code, output = cli("check", LLAMA, *options)
    assert (code, message in output) == (2, True), output


@pytest.mark.slow
def test_a_failure_in_a_checkout_is_reproduced_on_that_checkout(cli, tmp_path):
    tree = linked_checkout(tmp_path / "a checkout")
    file = tree / "src/transformers/cache_utils.py"
    with edited(file, file.read_text().replace("self.keys.roll(-1,", "self.keys.roll(-2,")):
        code, output = cli("check", "mistral", "--variant=default", "--backend=none", f"--tree={tree}")
    assert (code, f"reproduce  PYTHONPATH='{tree}/src' compilezoo check" in output) == (1, True), output
