import pytest

from compilezoo.registry.loading import load_registry
from compilezoo.reports import text
from compilezoo.results.result import Case, Divergence, Environment, Failure, Measurement, Result
from compilezoo.runner.verdict import Verdict, judge
from helpers import TRUE, broken_entry, false, write_registry

ENVIRONMENT = Environment(python="3.11", torch="2.13.0+cpu", transformers="5.28.0.dev0")
PASS, ERROR = Measurement(outcome="pass"), Measurement(outcome="error")
RAISES = false("exception", "aot").replace(" }", ', exception = "KeyError", function = "Layer.forward" }')


def fail(kind, stage, **details):
    return Measurement(outcome="fail", failure=Failure(kind=kind, stage=stage, message="", **details))


def known(scope):
    return f'{TRUE}\nknown_failures = [{{ {scope}, reason = "Why.", failure = {{ kind = "crash", stage = "aot" }} }}]'


@pytest.mark.parametrize(
    ("flag", "case", "measurement", "finding"),
    [
        (TRUE, {}, PASS, "passed"),
        (TRUE, {}, fail("mismatch", "aot"), "new_failure"),
        (TRUE, {}, ERROR, "harness_error"),
        (false("mismatch", "aot"), {}, fail("mismatch", "aot"), "failed_as_recorded"),
        (false("mismatch", "aot"), {}, fail("crash", "aot"), "other_failure"),
        (false("mismatch", "aot"), {}, fail("mismatch", "dynamo"), "other_failure"),
        (false("mismatch", "aot"), {}, ERROR, "harness_error"),
        (false("mismatch", "aot"), {}, PASS, "unexpected_pass"),
        (false("mismatch", "inductor"), {"backend": "aot_eager"}, PASS, "passed"),
        (false("mismatch", "inductor"), {"backend": "aot_eager"}, fail("mismatch", "aot"), "new_failure"),
        (false("mismatch", "inductor"), {"device": "cuda"}, PASS, "passed"),
        (false("mismatch", "aot"), {"device": "cuda"}, PASS, "unexpected_pass"),
        (RAISES, {}, fail("exception", "aot", exception="KeyError", function="Layer.forward"), "failed_as_recorded"),
        (RAISES, {}, fail("exception", "aot", exception="TypeError", function="Layer.forward"), "other_failure"),
        (RAISES, {}, fail("exception", "aot", exception="KeyError", function="Head.forward"), "other_failure"),
        (known('device = "cuda"'), {"device": "cuda"}, fail("crash", "aot"), "failed_as_recorded"),
        (known('device = "cuda"'), {}, fail("crash", "aot"), "new_failure"),
        (known('transformers = ">=5.28"'), {}, PASS, "unexpected_pass"),
        (known('transformers = "<5.28"'), {}, PASS, "passed"),
        (known('torch = "==2.13.0"'), {}, fail("crash", "aot"), "failed_as_recorded"),
        ('reason = "Does not build."', {}, ERROR, "not_checked"),
        ('reason = "Does not build."', {}, PASS, "newly_measurable"),
        ('reason = "Does not build."', {}, fail("crash", "aot"), "new_failure"),
    ],
)
def test_finding(tmp_path, flag, case, measurement, finding):
    write_registry(tmp_path, '[reference]\ntransformers = "5.27.1"\ntorch = "2.13.0"', "_registry.toml")
    registry = load_registry(base=write_registry(tmp_path, broken_entry("Toy", flag)))
    assert judge(Case(architecture="Toy", **case), measurement, registry, ENVIRONMENT).finding == finding


@pytest.mark.parametrize(
    ("finding", "red_when_lenient", "red_when_strict"),
    [
        ("passed", False, False),
        ("failed_as_recorded", False, False),
        ("unexpected_pass", False, True),
        ("other_failure", True, True),
        ("harness_error", True, True),
    ],
)
def test_what_is_red(finding, red_when_lenient, red_when_strict):
    assert [Verdict(finding).is_red(strict) for strict in (False, True)] == [red_when_lenient, red_when_strict]


def test_failure_reads_as_title_evidence_and_commands(bundled):
    at = Divergence(
        call=1, row=0, step=5, reference_token=41, candidate_token=97, gap=0.83, tolerance=1e-4, gap_by_step=[]
    )
    failure = Failure(kind="mismatch", stage="static_cache", message="", divergence=at)
    result = Result(
        architecture="MistralForCausalLM", backend="aot_eager", outcome="fail", failure=failure, expected=False
    )
    assert text.describe(result, Verdict("new_failure"), bundled).splitlines() == [
        "MistralForCausalLM: compiled output differs from eager   [forward, cpu, aot_eager, float32, seed 0]",
        "  first at   call 1, row 0, new token 5: eager chose 41, compiled chose 97",
        "  logit gap  0.83 of the spread (allowed 0.0001)",
        "  stage      static_cache: already wrong without torch.compile",
        f"  entry      {bundled.listings['MistralForCausalLM'].path}",
        "  reproduce  compilezoo check MistralForCausalLM --backend aot_eager --seed 0",
        '  to record  compilezoo tag MistralForCausalLM --backend aot_eager --seed 0 --reason "..."',
        "  to report  compilezoo repro MistralForCausalLM --backend aot_eager --seed 0",
    ]
