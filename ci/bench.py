"""Times compilezoo against ci/plain_loop.py and against an earlier commit: python ci/bench.py [--cold] [RUN...]"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

import psutil
from edits import BUDGET, Outcome, try_edits

from compilezoo.files import write_atomically
from compilezoo.processes import usable_cores
from compilezoo.registry.loading import load_registry
from compilezoo.results.record import RunRecord

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(sys.executable).parent
OUT = ROOT / "reports" / "local" / "bench"
SAMPLE_SIZE = 30
RELEASED = "22894f6"
BREAKING_EDITS = 100  # they take over an hour, so `edits` runs only when it is named
_ON_THE_TIER = ("tier", "unchanged")
SINGLE = "LlamaForCausalLM"
TEN_SCENARIOS = "forward,no_cache,padding,cache_reuse,multi_turn,chunked_prefill,beam,sample,embeds,outputs"


@dataclass
class Timing:
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    compile_cpu_seconds: float = 0.0
    peak_gb: float = 0.0  # a worker, its fork server and the case's process
    with_compilers_gb: float = 0.0
    lasting_gb: float = 0.0  # the worker and its fork server, which outlive the cases


def sample() -> list[str]:
    """Among those that a plain loop can run. Ordered by a hash, so that a new entry changes one member at most."""
    entries = {name: listing.entry for name, listing in load_registry().listings.items()}
    names = [name for name, entry in entries.items() if entry.supports_static_cache and not entry.adapter.decoders]
    return sorted(sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())[:SAMPLE_SIZE])


def save_models(names: list[str], folder: Path) -> None:
    """The plain loop gets the same tiny models and prompts. The time to shrink them is not counted against it."""
    import torch

    from compilezoo.specimens.build import build_specimen
    from compilezoo.specimens.discovery import load_class

    registry = load_registry()
    for name in names:
        recipe = registry.recipe(name)
        specimen = build_specimen(load_class(name, recipe.module), recipe)
        prompts = [specimen.prompt(call) for call in (0, 1)]
        model = specimen.original
        parts = type(model), model.config, model.generation_config, model.state_dict()
        torch.save((*parts, prompts, recipe.calling.arguments), folder / f"{name}.pt")


def commands(names: list[str], models: Path) -> dict[str, tuple[list[str], tuple[str, ...]]]:
    """Each run's command, and the states of the compiler's caches in which it is timed."""
    tier = [str(BIN / "pytest"), "-k", "test_generate_compile", "--zoo-device=cpu"]
    suite = [*tier, f"--zoo-arch={','.join(names)}", "--zoo-scenario=forward"]
    loop, both = [sys.executable, "ci/plain_loop.py"], ("cold", "warm")
    return {
        "tier": ([*tier, "-n2"], ("cold",)),
        "unchanged": ([*tier, "-n2", "--zoo-changed"], ("warm",)),
        "released": ([*tier, "-n2"], ("cold",)),
        "plain": ([*loop, *(str(models / f"{name}.pt") for name in names)], both),
        "commit": ([*suite, "-n2"], both),
        "inductor": ([*suite, "-n2", "--zoo-backend=inductor"], both),
        "one_worker": ([*suite, "-n1"], ("cold",)),
        "bare": ([*loop, str(models / f"{SINGLE}.pt")], both),
        "check": ([str(BIN / "compilezoo"), "check", SINGLE, "--variant=default"], both),
        "few": ([*suite, "-n1", "--zoo-backend=none"], ("cold",)),
        "many": ([*suite, "-n1", "--zoo-backend=none", f"--zoo-scenario={TEN_SCENARIOS}"], ("cold",)),
    }


def check_out_release(folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
    return folder


def environment_for(caches: Path, root: Path) -> dict[str, str]:
    environment = os.environ | {"TMPDIR": str(caches), "TORCHINDUCTOR_CACHE_DIR": str(caches / "inductor")}
    environment |= {"HF_HUB_OFFLINE": "1", "USE_HUB_KERNELS": "NO", "CUDA_VISIBLE_DEVICES": ""}
    environment["PYTHONPATH"] = str(root / "harness")
    return environment


def measure(name: str, command: list[str], caches: Path, root: Path, store: Path | None) -> Timing:
    timing, record, log = Timing(), OUT / f"{name}.json", OUT / f"{name}.log"
    if is_suite := command[0].endswith("pytest"):
        command = [*command, f"--zoo-report={record}", f"--zoo-cache={store or caches / name}"]
    environment = environment_for(caches, root)
    started, cpu_before = time.monotonic(), sum(os.times()[2:4])
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=root, env=environment, stdout=output, stderr=output)
        while "-n1" in command and process.poll() is None:  # only then is a core free to look
            note_memory(process.pid, timing)
            time.sleep(0.25)
        if process.wait():
            sys.exit(f"{name} failed: see {log}")
    timing.seconds, timing.cpu_seconds = time.monotonic() - started, sum(os.times()[2:4]) - cpu_before
    if is_suite:
        calls = [call for result in RunRecord.read(record).results for call in result.calls]
        timing.compile_cpu_seconds = sum(call.compile_cpu_seconds for call in calls)
    return timing


def note_memory(controller: int, timing: Timing) -> None:
    """Proportional sizes, which count a page that forks share once."""
    with suppress(psutil.Error):
        for worker in psutil.Process(controller).children():
            family = [worker, *worker.children(recursive=True)]
            sizes = {member: member.memory_full_info().pss / 1e9 for member in family}
            python = sum(size for member, size in sizes.items() if member.exe() == worker.exe())
            lasting = sum(member.memory_info().rss for member in (worker, *worker.children())) / 1e9
            timing.peak_gb, timing.lasting_gb = max(timing.peak_gb, python), max(timing.lasting_gb, lasting)
            timing.with_compilers_gb = max(timing.with_compilers_gb, sum(sizes.values()))


def summary(runs: dict[str, Timing], outcomes: list[Outcome]) -> list[str]:
    def ratio(slow: str, fast: str) -> Callable[[], str]:
        return lambda: f"{runs[slow].seconds / runs[fast].seconds:.2f}x"

    def outside(run: str) -> str:
        return f"{1 - runs[run].compile_cpu_seconds / runs[run].cpu_seconds:.0%}"

    def share(seconds: float) -> str:
        return f"{seconds / runs['tier cold'].seconds:.1%}"

    def memory(run: str) -> str:
        return f"{runs[run].peak_gb:.2f} GB; {runs[run].with_compilers_gb:.2f} GB with its C++ compiler"

    rows: dict[str, Callable[[], str]] = {
        f"The whole commit tier against that of {RELEASED}, cold": ratio("released cold", "tier cold"),
        "Core check, mostly without Inductor, against the plain loop, cold": ratio("plain cold", "commit cold"),
        "Core check against the plain loop, warm": ratio("plain warm", "commit warm"),
        "Core check with Inductor on all, against the plain loop, cold": ratio("plain cold", "inductor cold"),
        "Core check with Inductor on all, against the plain loop, warm": ratio("plain warm", "inductor warm"),
        "The core check's CPU time outside torch.compile, cold": lambda: outside("commit cold"),
        "Two workers against one": ratio("one_worker cold", "commit cold"),
        "Time of `compilezoo check` over a bare script's, cold": ratio("check cold", "bare cold"),
        "Time of `compilezoo check` over a bare script's, warm": ratio("check warm", "bare warm"),
        "Peak memory of a worker": lambda: memory("one_worker cold"),
        "Its lasting processes, then over ten times the cases": lambda: " and ".join(
            f"{runs[run].lasting_gb:.3f} GB" for run in ("few cold", "many cold")
        ),
    }
    rows["--zoo-changed with nothing changed, as a share of the cold tier"] = lambda: share(
        runs["unchanged warm"].seconds
    )
    if reds := [each.seconds for each in outcomes if each.edit.is_shared]:
        rows["To the first red after a shared edit: median, worst"] = lambda: (
            f"{share(median(reds))}, {share(max(reds))}"
        )
    if found := [each.is_found for each in outcomes]:
        rows[f"Breaking edits that --zoo-budget {BUDGET} finds"] = lambda: f"{sum(found)} of {len(found)}"
    lines = []
    for title, figure in rows.items():
        with suppress(KeyError):  # a run that was not asked for
            lines.append(f"{title:<70}{figure()}")
    return lines


def main(arguments: list[str]) -> None:
    wanted = [name for name in arguments if name != "--cold"]
    names, runs, outcomes = sample(), {}, []
    OUT.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        known, store = commands(names, Path(scratch)), Path(scratch, "store")
        if unknown := set(wanted) - {*known, "edits"}:
            sys.exit(f"no run named {min(unknown)!r}; there are: {', '.join(known)}, edits")
        if {"unchanged", "edits"} & set(wanted):
            wanted.append("tier")
        print(f"{usable_cores()} cores; {', '.join(names)}", flush=True)
        if not wanted or {"plain", "bare"} & set(wanted):
            save_models([*names, SINGLE], Path(scratch))
        for name in (name for name in known if name in (wanted or known)):
            command, states = known[name]
            (caches := Path(scratch, name)).mkdir(exist_ok=True)
            root = check_out_release(caches) if name == "released" else ROOT
            for state in states[:1] if "--cold" in arguments else states:
                runs[f"{name} {state}"] = timing = measure(
                    f"{name}-{state}", command, caches, root, store if name in _ON_THE_TIER else None
                )
                print(f"{name}, {state}: {timing.seconds:.1f} s, {timing.cpu_seconds:.1f} s of CPU", flush=True)
        if "edits" in wanted:
            outcomes = try_edits(store, environment_for(Path(scratch, "tier"), ROOT), BREAKING_EDITS)
    write_atomically(OUT / "timings.json", json.dumps({name: asdict(run) for name, run in runs.items()}, indent=1))
    print("", *summary(runs, outcomes), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
