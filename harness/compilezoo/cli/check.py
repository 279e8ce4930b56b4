"""`compilezoo check`."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from compilezoo.cli.calls import (
    AudioOption,
    BaseOption,
    CallOptions,
    CallsOption,
    GenerateOption,
    ImageOption,
    MessagesOption,
    PromptOption,
)
from compilezoo.cli.common import (
    CauseOption,
    CompileOption,
    DeviceOption,
    LayoutOption,
    OptionalBackend,
    RegistryOption,
    ScenariosOption,
    SeedOption,
    VariantOption,
    positive,
)
from compilezoo.cli.progress import with_progress
from compilezoo.errors import UsageError
from compilezoo.files import require_outputs, require_writable
from compilezoo.registry.loading import open_registry
from compilezoo.reports import text
from compilezoo.results.journal import Journal, journaled
from compilezoo.runner.cases import run_case
from compilezoo.runner.plan import ALL, Selection, parse_layout, parse_scenarios
from compilezoo.runner.run import Run, RunSettings
from compilezoo.settings import compile_settings, with_overrides
from compilezoo.terminal import block
from compilezoo.terms import Dtype
from compilezoo.workflows.against import compare_with, other_side, source_folder
from compilezoo.workflows.check import Allowance, exit_code, plan_targets
from compilezoo.workflows.locating import Wanted, files_of, locate


def check(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="TARGET...",
            help="Class names, model types, Hub ids, model or adapter folders, config.json files or module:Class.",
        ),
    ] = None,
    scenario: ScenariosOption = None,
    cause: CauseOption = None,
    variant: VariantOption = "all",
    backend: OptionalBackend = None,
    settings: CompileOption = None,
    device: DeviceOption = "cpu",
    dtype: Annotated[Dtype | None, typer.Option(help="By default the scenario's, or that of real weights.")] = None,
    seed: SeedOption = 0,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            callback=positive,
            help="The CPU time of each part on each path: 300, or 1800 with real weights.",
        ),
    ] = None,
    memory: Annotated[
        float | None,
        typer.Option(
            metavar="GB",
            callback=positive,
            help="How much each process may grow: 6, or all that is free with real weights.",
        ),
    ] = None,
    record: Annotated[Path | None, typer.Option("--json", metavar="RUN.json", help="Write the run record.")] = None,
    registry: RegistryOption = None,
    real_weights: Annotated[
        bool, typer.Option("--real-weights", help="Check and time the checkpoint itself, not its shrunk config.")
    ] = False,
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="Run the code that comes with a model.")
    ] = False,
    prompts: PromptOption = None,
    messages: MessagesOption = None,
    calls: CallsOption = None,
    images: ImageOption = None,
    audio: AudioOption = None,
    generate: GenerateOption = None,
    base: BaseOption = None,
    layout: LayoutOption = None,
    narrow: Annotated[
        bool, typer.Option(help="Where only Inductor is wrong, find the pass or the node. That takes minutes.")
    ] = True,
    no_overrides: Annotated[
        bool, typer.Option("--no-overrides", help="Use the generic shrinker and builders alone.")
    ] = False,
    config: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Override the tiny config. Nothing is written.")
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="RELEASE|REV", help="Exit 1 too where the output differs from that transformers'."),
    ] = None,
    tree: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Check this checkout of transformers, in which REV is looked up.")
    ] = None,
) -> None:
    """Measure architectures, or models of your own. A failure exits 1 even where the registry expects it."""
    if not (targets or cause):
        raise UsageError("name what to check, or give --cause")
    if record:
        require_writable(record)
    if not cause:  # which brings its own scenarios and backends
        scenario = scenario or "forward"
        backend = backend or "inductor"
    scenarios = parse_scenarios(scenario or ALL)
    compiled_with = compile_settings(settings)
    selection = Selection(
        None, device, backend, "commit", scenarios, dtype or "float32", seed, variant, cause, compiled_with
    )
    own = CallOptions(prompts or (), messages or (), calls or (), images or (), audio or (), generate or ())
    arguments = own.words()
    if base:
        arguments += ["--base", base]
    wanted = Wanted(real_weights, trust_remote_code, base, own.given(), tuple(arguments or ["--real-weights"]))
    layout = parse_layout(layout, scenarios)
    loaded = open_registry(registry)
    if no_overrides:
        loaded = loaded.without_overrides()
    allowance = Allowance(timeout, memory)
    with_overrides({}, config or ())  # bad ones are refused before anything runs
    tree = tree and tree.expanduser().absolute()
    source = tree and source_folder(tree)
    overrides = tuple(config or ())
    run_settings = RunSettings(allowance.limits(), layout=layout, config=overrides, import_path=source, narrows=narrow)
    run = Run(loaded, run_settings)
    if source:
        run = run.on_tree(source)
    with ExitStack() as stack:
        journal = stack.enter_context(closing(Journal(record))) if record else None
        stack.enter_context(run)
        side = None if against is None else stack.enter_context(other_side(against, tree))
        located = [locate(name, loaded, wanted) for name in targets or ()]
        if record:
            require_outputs([record], [*own.files, *files_of(located, wanted)])
        cases = plan_targets(run, located, selection, allowance, own_dtype=dtype is None)
        environment = run.environment(device)
        results, moves = [], []
        print(text.describe_environment(environment), flush=True)
        answers = journaled((run_case(runner, case) for runner, case in cases), journal, environment)
        for index, (result, verdict) in enumerate(with_progress(answers, len(cases), "check")):
            results.append(result)
            print(f"\n{text.describe(result, verdict, loaded)}", flush=True)
            if side and result.was_checked:
                comparison = compare_with(side, cases[index][0], result)
                moves.append(comparison.move)
                print(block("", comparison.rows).removeprefix("\n"), flush=True)
    print(f"\n{text.count_outcomes(results)}")
    if not any(result.was_checked for result in results):
        print("Nothing was checked, so this run proves nothing.")
    raise typer.Exit(exit_code(results, moves))
