"""How `tag` and `sync` write rows, and what they leave alone."""

from pathlib import Path

import pytest

from compilezoo.errors import UsageError
from compilezoo.registry.editing import editing
from compilezoo.registry.loading import load_registry
from compilezoo.registry.rows import Expectations
from compilezoo.results.result import Failure
from compilezoo.runner.plan import completeness_problems
from helpers import TRUE, broken_entry, write_registry
from measurements import failure_of, measurement
from records import result, save

LLAMA = "LlamaForCausalLM"
ROWS = Path("registry/_expected/broken.toml")
WRONG = Failure(kind="mismatch", stage="static_cache", symptom="wrong_logits", part="a", call=1, message="")
RESIZED = Failure(
    kind="exception",
    stage="static_cache",
    exception="RuntimeError",
    function="StaticLayer.update",
    part="smaller_batch",
    call=2,
    message="",
)


def at(part, call=1, failure=WRONG):
    return failure.model_copy(update={"part": part, "call": call})


def ran(*failures, name="Toy", passing=(), **case):
    found = measurement(*failures, passing=[(part, "static_cache") for part in passing])
    case = {"scenario": "state", "backend": "none"} | case
    return result(name, **case).model_copy(update=dict(found) | {"model_type": "toy", "kind": "decoder-only"})


def table(name="Toy", variant="default"):
    return load_registry(Path("registry")).expected(name, variant)


def places(name="Toy"):
    return [(row.scenario, row.part, row.call, row.cause or row.reason) for row in table(name).failures]


@pytest.fixture
def command(cli, tmp_path, on_shared_server):
    write_registry(tmp_path / "registry", broken_entry("Toy", f"{TRUE}\nvariants.other.config = {{}}"))

    def run(verb, *results, options=()):
        targets = dict.fromkeys(each.architecture for each in results)
        return cli(verb, *targets, "--from", save("run.json", *results), *options)

    return run


def test_tag_writes_one_line_for_a_failure_in_several_parts_and_what_was_measured(command):
    assert command("tag", ran(at("b"), at("a"), at("c", 2), at("c", 3)), options=["--reason=Why."])[0] == 0
    failure = 'stage = "static_cache", kind = "mismatch", symptom = "wrong_logits", reason = "Why."'
    assert ROWS.read_text().splitlines()[2:] == [
        "[Toy]",
        'measured = { state = "static_cache" }',
        "failures = [",
        f'  {{ scenario = "state", part = ["a", "b"], {failure} }},',
        f'  {{ scenario = "state", part = "c", call = [2, 3], {failure} }},',
        "]",
    ]


def test_a_scenario_is_measured_only_once_each_failure_has_a_row(command):
    found = ran(WRONG, at("b", failure=RESIZED))
    assert "It also fails in another way" in command("tag", found, options=["--reason=One."])[1]
    assert table().measured == {}
    command("tag", found, options=["--reason=Two."])
    assert (table().measured, [place[-1] for place in places()]) == ({"state": "static_cache"}, ["One.", "Two."])


def test_a_second_tag_explains_only_the_parts_that_are_new(command):
    command("tag", ran(at("a")), options=["--reason=One."])
    command("tag", ran(at("a"), at("b")), options=["--reason=Two."])
    assert places() == [("state", ["a"], [1], "One."), ("state", ["b"], [1], "Two.")]


def test_a_pass_withdraws_its_own_part_and_variant_alone(command):
    for variant in ("default", "other"):
        command("tag", ran(at("a"), at("b"), variant=variant), options=["--reason=Why."])
    assert command("tag", ran(at("a"), passing=["b"]), options=["--supported"])[0] == 0
    assert [[row.part for row in table(variant=each).failures] for each in ("default", "other")] == [
        [["a"]],
        [["a", "b"]],
    ]


def test_a_row_that_comes_with_the_seed_is_marked_and_survives_sync(command):
    drawn = at("drawn_lives", 3).model_copy(update={"layout": "short,crop"})
    command("tag", ran(drawn, scenario="life"), options=["--reason=Why."])
    assert command("sync", ran(scenario="life", passing=["drawn_lives"], seed=1), options=["--write"])[0] != 1
    assert [(row.by_chance, row.call) for row in table().failures] == [(True, [1])]
    command("tag", ran(scenario="life", passing=["drawn_lives"]), options=["--supported"])
    assert places() == []


def test_sync_turns_what_a_rule_explained_into_a_row(command):
    code, output = command("sync", ran(scenario="forward", backend="inductor"), ran(RESIZED), options=["--write"])
    assert (code, "Measured for the first time" in output) == (0, True)
    assert places() == [("state", ["smaller_batch"], [2], "reset_keeps_batch_size")]
    assert table().measured == {"forward": "inductor", "state": "static_cache"}


def test_sync_records_a_new_failure_of_a_measured_class_only_when_asked(command):
    core = ran(scenario="forward", backend="inductor")
    command("sync", core, ran(), options=["--write"])
    before = ROWS.read_text()
    code, output = command("sync", core, ran(RESIZED), options=["--write"])
    assert (code, ROWS.read_text(), "--cause reset_keeps_batch_size" in output) == (1, before, True)
    assert command("sync", core, ran(RESIZED, WRONG), options=["--write", "--accept"])[0] == 1
    assert ROWS.read_text() == before, "one of the failures has no cause to propose"
    assert command("sync", core, ran(RESIZED), options=["--write", "--accept"])[0] == 0
    assert places() == [("state", ["smaller_batch"], [2], "reset_keeps_batch_size")]


def test_a_run_on_a_gpu_measures_nothing_and_its_rows_keep_to_it(command):
    command("tag", ran(WRONG, RESIZED, device="cuda"), options=["--reason=Why."])
    assert (table().measured, [row.device for row in table().failures]) == ({}, ["cuda"])


def test_a_row_for_a_bundled_class_starts_from_a_copy_of_its_rows(command, bundled):
    usual = [place for row in bundled.expected(LLAMA).failures if row.scenario == "state" for place in row.split()]
    assert command("tag", ran(WRONG, *map(failure_of, usual), name=LLAMA), options=["--reason=Why."])[0] == 0
    registry = load_registry(Path("registry"))
    assert [row for row in registry.rows(LLAMA) if row.cause] == bundled.rows(LLAMA)
    assert registry.listings[LLAMA].path == bundled.listings[LLAMA].path


def test_a_new_flag_for_a_bundled_class_takes_its_rows_along(command, bundled):
    command("tag", ran(at("short_prompts"), name=LLAMA, scenario="forward"), options=["--reason=Why."])
    registry = load_registry(Path("registry"))
    assert registry.entry(LLAMA).supports_static_cache is False
    assert [row for row in registry.rows(LLAMA) if row.cause] == bundled.rows(LLAMA)


def test_a_flag_that_is_edited_by_hand_overrules_the_rows(command, tmp_path):
    command("tag", ran(at("short_prompts"), at("long_prompt", 3), scenario="forward"), options=["--reason=Why."])
    assert len(places()) == 2
    write_registry(tmp_path / "registry", broken_entry("Toy"))
    assert places() == []


def test_comments_line_endings_and_other_classes_survive(command, tmp_path):
    ROWS.parent.mkdir()
    ROWS.write_bytes(b'\xef\xbb\xbf# mine\r\n[Other]  # "theirs"\r\nmeasured = { beam = "aot" }\r\n')
    command("tag", ran(WRONG), options=["--reason=It is #1."])
    lines = ROWS.read_bytes().decode("utf-8-sig").split("\r\n")
    assert lines[1:6] == ["# mine", '# "theirs"', "", "[Other]", 'measured = { beam = "aot" }']
    command("tag", ran(at("b")), options=["--reason=Why."])
    assert sum(line.startswith("#") for line in ROWS.read_text(encoding="utf-8-sig").splitlines()) == 3


def test_a_file_that_was_saved_meanwhile_is_not_overwritten(command):
    command("tag", ran(WRONG), options=["--reason=Why."])
    with editing(load_registry(Path("registry"))) as edit:
        edit.set_expected("Toy", "default", Expectations())
        ROWS.write_text(saved := ROWS.read_text() + "# saved meanwhile\n")
        with pytest.raises(UsageError, match="changed meanwhile"):
            edit.write()
    assert ROWS.read_text() == saved


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ('measured = { bean = "aot" }', "Did you mean 'beam'"),
        ('measured = { beam = "compiled" }', "Toy.measured.beam: unknown stage"),
        ('failures = [{ scenario = "beam", stage = "aot", kind = "crash", reason = "Why." }]', "failures.0.part: "),
        ('failures = [{ scenario = "beam", part = "a", stage = "aot", kind = "crash" }]', "needs a `reason`"),
        ('failures = [{ scenario = "beam", part = "a", stage = "aot", kind = "crash", cause = "x" }]', "cause 'x'"),
        ('failures = [{ variant = "other" }]', "a table of its own"),
    ],
)
def test_a_bad_row_is_refused_with_its_file_and_key(command, cli, lines, problem):
    ROWS.parent.mkdir()
    ROWS.write_text(f"[Toy]\n{lines}\n")
    code, output = cli("show", "llama")
    assert (code, f"{ROWS}: Toy" in output, problem in output) == (2, True, True), output


def test_rows_that_nothing_reads_fail_the_completeness_test(command, zoo):
    ROWS.parent.mkdir()
    ROWS.write_text('[Toy]\n["Toy.other"]\n["Toy.gone"]\n[Tyo]\n')
    zoo.registry = load_registry(Path("registry"))
    assert [problem.split()[1] for problem in completeness_problems(zoo)] == ["Toy.gone", "Tyo"]
