"""Run records for the tests of reports, `diff`, `sync` and `tag --from`."""

from functools import cache
from itertools import islice, product
from pathlib import Path

from compilezoo.catalogue import scenario_names
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Environment, Failure, Result
from pages import ROOT

WHOLE_ZOO = ROOT / "reports" / "inductor-cpu.json"
HOSTILE = "</script><img src=x onerror=\"document.title='run'\"> ]]> ``` | **b** @team \x1b[31m\x00\uffff"

MISMATCH = Failure(kind="mismatch", stage="static_cache", message="the candidate differs from eager")
BREAK = Failure(kind="graph_break", stage="dynamo", message="Data-dependent branch", function="Router.forward")
NO_CUDA_GRAPH = Failure(kind="never_compiled", stage="cudagraphs", message="no CUDA graph was captured")
UNBUILT = Failure(kind="exception", stage=None, message="size 3 does not divide 32")


def result(architecture="LlamaForCausalLM", failure=None, **fields):
    outcome = "pass" if failure is None else "fail" if failure.stage else "error"
    usual = {"outcome": outcome, "expected": failure is None, "max_gap": 1e-6, "kind": "decoder-only"}
    return Result(architecture=architecture, failure=failure, **(usual | {"model_type": "toy"} | fields))


def record(*results, transformers="5.27.1", torch="2.13.0+cpu", complete=True, shard=None):
    environment = Environment(python="3.11.7", torch=torch, transformers=transformers)
    return RunRecord(complete=complete, shard=shard, environment=environment, results=list(results))


def save(path, *results, **head):
    record(*results, **head).write(Path(path))
    return str(path)


@cache
def whole_zoo():
    """The committed run's results of the core check."""
    return [each for each in RunRecord.read(WHOLE_ZOO).results if each.scenario == "forward"]


def many_results(count):
    """Those of the committed run, copied over scenarios and devices."""
    runs = product(("cpu", "cuda"), scenario_names(), whole_zoo())
    return [
        each.model_copy(update={"device": device, "scenario": scenario})
        for device, scenario, each in islice(runs, count)
    ]
