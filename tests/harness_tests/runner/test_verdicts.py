"""Statuses, on entries that have their failures as pins of format 1."""

import pytest

from compilezoo.registry.loading import load_registry
from compilezoo.reports import text
from compilezoo.results.result import Case, Divergence, Environment, Failure, Measurement, PartResult, Result
from compilezoo.runner.verdict import Verdict, judge
from helpers import TRUE, broken_entry, false, write_registry

ENVIRONMENT = Environment(python="3.11", torch="2.13.0+cpu", transformers="5.28.0.dev0")
PASS, ERROR = Measurement(outcome="pass"), Measurement(outcome="error")
RAISES = false("exception", "aot").replace(" }", ', exception = "KeyError", function = "Layer.forward" }')
ANY_LAYER = RAISES.replace("Layer.forward", "*Layer.forward")


def fail(kind, stage, **details):
    return Measurement(outcome="fail", failure=Failure(kind=kind, stage=stage, message="", **details))


def known(scope):
    return f'{TRUE}\nknown_failures = [{{ {scope}, reason = "Why.", failure = {{ kind = "crash", stage = "aot" }} }}]'


@pytest.mark.parametrize(
    ("flag", "case", "measurement", "status"),
    [
        (TRUE, {}, PASS, "pass"),
        (TRUE, {}, fail("mismatch", "aot"), "unexpected failure"),
        (TRUE, {}, ERROR, "harness error"),
        (false("mismatch", "aot"), {}, fail("mismatch", "aot"), "known failure"),
        (false("mismatch", "aot"), {}, fail("crash", "aot"), "unexpected failure"),
        (false("mismatch", "aot"), {}, fail("mismatch", "dynamo"), "unexpected failure"),
        (false("mismatch", "aot"), {}, ERROR, "harness error"),
        (false("mismatch", "aot"), {}, PASS, "unexpected pass"),
        (false("mismatch", "inductor"), {"backend": "aot_eager"}, PASS, "pass"),
        (false("mismatch", "inductor"), {"backend": "aot_eager"}, fail("mismatch", "aot"), "unexpected failure"),
        (false("mismatch", "inductor"), {"device": "cuda"}, PASS, "pass"),
        (false("mismatch", "aot"), {"device": "cuda"}, PASS, "unexpected pass"),
        (RAISES, {}, fail("exception", "aot", exception="KeyError", function="Layer.forward"), "known failure"),
        (RAISES, {}, fail("exception", "aot", exception="TypeError", function="Layer.forward"), "unexpected failure"),
        (RAISES, {}, fail("exception", "aot", exception="KeyError", function="Head.forward"), "unexpected failure"),
        (ANY_LAYER, {}, fail("exception", "aot", exception="KeyError", function="MyLayer.forward"), "known failure"),
        (ANY_LAYER, {}, fail("exception", "aot", exception="KeyError", function="Head.forward"), "unexpected failure"),
        (known('device = "cuda"'), {"device": "cuda"}, fail("crash", "aot"), "known failure"),
        (known('device = "cuda"'), {}, fail("crash", "aot"), "unexpected failure"),
        (known('transformers = ">=5.28"'), {}, PASS, "unexpected pass"),
        (known('transformers = "<5.28"'), {}, PASS, "pass"),
        (known('torch = "==2.13.0"'), {}, fail("crash", "aot"), "known failure"),
        ('reason = "Does not build."', {}, ERROR, "not run"),
        ('reason = "Does not build."', {}, PASS, "unexpected pass"),
        ('reason = "Does not build."', {}, fail("crash", "aot"), "unexpected failure"),
    ],
)
def test_status(tmp_path, flag, case, measurement, status):
    write_registry(tmp_path, '[reference]\ntransformers = "5.27.1"\ntorch = "2.13.0"', "_registry.toml")
    registry = load_registry(base=write_registry(tmp_path, broken_entry("Toy", flag)))
    assert judge(Case(architecture="Toy", **case), measurement, registry, ENVIRONMENT).status == status


@pytest.mark.parametrize(
    ("status", "red_when_lenient", "red_when_strict"),
    [
        ("pass", False, False),
        ("known failure", False, False),
        ("unexpected pass", False, True),
        ("unexpected failure", True, True),
        ("harness error", True, True),
    ],
)
def test_what_is_red(status, red_when_lenient, red_when_strict):
    assert [Verdict(status).is_red(strict) for strict in (False, True)] == [red_when_lenient, red_when_strict]


def test_failure_reads_as_title_evidence_and_commands(bundled):
    at = Divergence(
        call=1, row=0, step=5, reference_token=41, candidate_token=97, gap=0.83, tolerance=1e-4, gap_by_step=[]
    )
    failure = Failure(
        kind="mismatch", stage="static_cache", message="the logits differ", divergence=at, part="short_prompts"
    )
    result = Result(
        architecture="MistralForCausalLM", backend="aot_eager", outcome="fail", failure=failure, expected=False
    )
    assert text.describe(result, Verdict("unexpected failure"), bundled).splitlines() == [
        "MistralForCausalLM: compiled output differs from eager   [forward, cpu, aot_eager, float32, seed 0]",
        "  part       short_prompts",
        "  message    the logits differ",
        "  first at   call 1, row 0, new token 5: eager chose 41, the static cache chose 97",
        "  logit gap  0.83 of the spread (allowed 0.0001)",
        "  stage      static_cache: already wrong without torch.compile",
        f"  entry      {bundled.listings['MistralForCausalLM'].path}",
        "  reproduce  compilezoo check MistralForCausalLM --backend aot_eager --seed 0",
        '  to record  compilezoo tag MistralForCausalLM --backend aot_eager --seed 0 --reason "..."',
        "  to report  compilezoo repro MistralForCausalLM --backend aot_eager --seed 0",
    ]


def judged(tmp_path, entry, *parts, causes="", traits=("full_layer",), **case):
    """`parts` are (name, path, failures...)."""
    write_registry(tmp_path, '[reference]\ntransformers = "5.27.1"\ntorch = "2.13.0"', "_registry.toml")
    write_registry(tmp_path, causes, "_causes.toml")
    registry = load_registry(base=write_registry(tmp_path, broken_entry("Toy", entry)))
    results = [
        PartResult(name=name, path=path, stage=path, outcome="pass").with_failures(
            each.model_copy(update={"part": name}) for each in failures
        )
        for name, path, *failures in parts
    ]
    measurement = Measurement(outcome="error", traits=list(traits), parts=results)
    measurement.conclude("static_cache")
    return judge(Case(architecture="Toy", **case), measurement, registry, ENVIRONMENT)


WRONG = Failure(kind="mismatch", stage="static_cache", symptom="wrong_logits", message="", call=2)
PIN = '{ kind = "mismatch", stage = "static_cache", symptom = "wrong_logits", part = ["a", "b"], call = 2 }'
FLAG = f'supports_static_cache = false\nreason = "Why."\nfailure = {PIN}'


@pytest.mark.parametrize(
    ("a", "b", "c", "status"),
    [
        ([WRONG], [WRONG], [], "known failure"),
        ([WRONG.model_copy(update={"call": 3})], [WRONG], [], "known failure"),
        ([WRONG.model_copy(update={"call": 1})], [WRONG], [], "unexpected failure"),
        ([WRONG.model_copy(update={"symptom": "not_finite"})], [WRONG], [], "unexpected failure"),
        ([WRONG.model_copy(update={"in_reference": True})], [WRONG], [], "unexpected failure"),
        ([WRONG, WRONG.model_copy(update={"kind": "crash", "symptom": None})], [WRONG], [], "unexpected failure"),
        ([WRONG], [WRONG], [WRONG], "unexpected failure"),
        ([WRONG], [], [], "unexpected pass"),
    ],
)
def test_a_pin_excuses_its_own_symptom_in_its_own_parts(tmp_path, a, b, c, status):
    parts = [(name, "static_cache", *failures) for name, failures in zip("abc", (a, b, c), strict=True)]
    verdict = judged(tmp_path, FLAG, *parts)
    assert verdict.status == status
    assert verdict.failure == next(iter(verdict.unexpected), a[0].model_copy(update={"part": "a"}))


@pytest.mark.parametrize(
    ("condition", "when_it_fails"),
    [
        ("", "known failure"),
        ('where = "full_layer"', "known failure"),
        ('where = ["full_layer", "sliding_layer"]', "unexpected failure"),
        ('unless = "full_layer"', "unexpected failure"),
        ('spares = ["Toy"]', "unexpected failure"),
        ('spares = ["Toy.other"]', "known failure"),
    ],
)
def test_a_rule_explains_where_its_condition_holds_and_requires_nothing(tmp_path, condition, when_it_fails):
    causes = f'[shared]\nreason = "Why."\n[[shared.known_failures]]\nscenario = "beam"\nfailure = {PIN}\n{condition}'
    statuses = [
        judged(tmp_path, TRUE, ("a", "static_cache", *failures), causes=causes, scenario="beam").status
        for failures in ([WRONG], [])
    ]
    assert statuses == [when_it_fails, "pass"]


def test_a_pin_of_one_scenario_excuses_nothing_in_another(tmp_path):
    entry = f'{TRUE}\nknown_failures = [{{ scenario = "padding", reason = "Why.", failure = {PIN} }}]'
    verdict = judged(tmp_path, entry, ("drawn_layouts", "static_cache", WRONG), scenario="search")
    assert verdict.status == "unexpected failure"


def test_a_pin_from_the_cpu_covers_the_part_that_a_gpu_adds(tmp_path):
    parts = [(name, "static_cache", WRONG) for name in ("short_prompts", "replayed_steps")]
    entry = FLAG.replace('["a", "b"]', '"short_prompts"')
    assert judged(tmp_path, entry, *parts, device="cuda").status == "known failure"
