"""Splitting and ordering by recorded durations."""

from hypothesis import given
from hypothesis import strategies as st

from compilezoo.results.record import RunRecord
from compilezoo.results.result import Case, Result
from compilezoo.runner.schedule import Durations, longest_first, take_shard
from pytest_process import finish


def timed(seconds, **fields):
    results = [
        Result(architecture=f"Model{number}", outcome="pass", expected=True, seconds=value, **fields)
        for number, value in enumerate(seconds)
    ]
    return results, Durations().updated(results)


@given(st.lists(st.floats(0.01, 300), max_size=40), st.integers(1, 6))
def test_shards_hold_each_case_once_and_differ_by_at_most_one_case(seconds, count):
    cases, durations = timed(seconds)
    shards = [take_shard(cases, durations, index, count) for index in range(1, count + 1)]
    assert sorted(case.key for part, _ in shards for case in part) == sorted(case.key for case in cases)
    loads = [sum(case.seconds for case in part) for part, _ in shards]
    assert max(loads) - min(loads) <= max(seconds, default=0) + 1e-6
    assert {shard.plan for _, shard in shards} == {take_shard(cases[::-1], durations, 1, count)[1].plan}


def test_other_cases_or_durations_are_another_plan():
    cases, durations = timed([5, 1, 1, 1])
    splits = [
        take_shard(cases, durations, 1, 2),
        take_shard(cases, durations, 1, 3),
        take_shard(cases[1:], durations, 1, 2),
        take_shard(cases, timed([1, 1, 1, 5])[1], 1, 2),
    ]
    assert len({shard.plan for _, shard in splits}) == len(splits)


def test_case_without_a_record_is_estimated_from_its_architecture_and_backend():
    _, durations = timed([10, 30])
    names = ["Model0", "New", "Model1"]
    cases = [Case(architecture=name, backend=backend) for name in names for backend in ("none", "inductor")]
    assert [(case.name, case.backend) for case in longest_first(cases, durations)] == [
        (name, backend) for backend in ("inductor", "none") for name in reversed(names)
    ]


def test_shards_of_a_run_record_their_part(start, run_suite, tmp_path):
    models = dict.fromkeys(["Model0", "Model1", "Model2"], 'out_of_scope = true\nreason = "."')

    def run(shard, *options):
        options = (f"--zoo-shard={shard}", "--zoo-report=run.json", *options)
        code, _ = finish(start(*options, models=models)) if "-n1" in options else run_suite(*options, models=models)
        return code, RunRecord.read(tmp_path / "run.json")

    code, empty = run("4/4")
    assert (code, empty.complete, empty.results) == (0, True, [])
    empty.model_copy(update={"results": timed([1, 9, 2], backend="eager")[0]}).write(tmp_path / "times.json")
    first, second = (run(f"{index}/2", "--zoo-durations=times.json", f"-n{index - 1}")[1] for index in (1, 2))
    assert [[result.name for result in part.results] for part in (first, second)] == [["Model1"], ["Model0", "Model2"]]
    assert (first.shard.index, first.shard.count, first.complete) == (1, 2, True)
    assert second.shard == first.shard.model_copy(update={"index": 2})

    code, narrowed = run("1/1", "test_zoo.py::test_generate_compile_model_forward[Model1-cpu-eager]")
    assert (narrowed.complete, len(narrowed.results)) == (False, 1)
