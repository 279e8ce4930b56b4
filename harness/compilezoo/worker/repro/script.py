"""Runs a failing part once more, and writes the scripts that show its failure."""

import pprint
import re
import sys
import sysconfig
from importlib.resources import files
from itertools import zip_longest
from pathlib import Path
from typing import Any

import jinja2
import torch
import transformers
from transformers import GenerationMixin

from compilezoo.engine.compare import TOLERANCE
from compilezoo.engine.path_run import Finding, PathRun
from compilezoo.engine.references import ERROR_FACTOR
from compilezoo.engine.run import Engine, ScenarioFunction
from compilezoo.protocol.requests import Compilation, ReproRequest
from compilezoo.specimens.build import Specimen
from compilezoo.terminal import one_line
from compilezoo.terms import path_of
from compilezoo.worker.repro.definitions import names_in
from compilezoo.worker.repro.statements import Inputs, Name, Writer

_INDENT = "\n" + " " * len("CONFIG = ")
_BEFORE_THE_LAST_CALL = {  # by the name that the assertion reads
    "graphs_before": "graphs_before = len(graphs)",
    "executions": "executions.clear()",
    "meter": "meter = Meter()",
}


def write_scripts(request: ReproRequest, engine: Engine, scenario: ScenarioFunction) -> None:
    wanted = request.failure
    is_fatal = wanted.symptom == "device_assert" or (
        wanted.kind in ("crash", "timeout", "memory") and not wanted.symptom
    )

    def write(run: PathRun, finding: Finding | None = None) -> None:
        for target in (request.drawn, request.saved):
            _write(target, request, run.part.specimen or engine.fixture.specimen, run, finding)

    def on_start(run: PathRun) -> None:
        if is_fatal and path_of(run.stage) == path_of(wanted.stage or run.stage):
            write(run)  # the process will not survive the calls

    engine.on_start = on_start
    for runs in engine.run(scenario, [wanted.part or ""]):
        for run in runs:
            for finding in run.findings:
                if finding.failure.signature == wanted.signature:
                    write(run, finding)
                    return


def _body(writer: Writer, finding: Finding | None) -> list[str]:
    """Without an assertion it is the last call itself that fails."""
    part, violation = writer.run.part, finding and finding.violation
    index = (finding.failure.call or 1) - part.first_call if finding else len(part.calls) - 1
    call, assertion = part.calls[index], violation.assertion if violation else ""
    follow = next(iter(writer.run.followed[index:]), None)
    if finding and finding.failure.in_reference:
        failed = (violation and violation.reference) or next(iter(call.references or [call]))
        return ["\n".join(["# The reference itself fails", *writer.reference(failed, None), assertion])]
    blocks = []
    if violation and violation.reference:
        blocks.append("\n".join(["# The reference", *writer.reference(violation.reference, follow)]))
    run, used = writer.run, names_in(assertion)
    further: dict[str, Any] = {}
    if finding and finding.comparison and run.error and index == len(run.followed) - 1:
        steps = run.traces[index].tokens.shape[1]  # the logits were wrong before the call raised
        further["stopping_criteria"] = Name(f"[stop_after({steps})]")
    if "meter" in used:
        further["stopping_criteria"] = Name("[meter]")
    result = None if call.keeps == "memory" else "output"  # a kept output would count

    lines = [f"# {part.name}", *writer.set_up(run.driver, writer.compilation)]
    if "before_first_call" in used:
        lines.append("before_first_call = live_bytes()")
    for earlier, followed in zip_longest(part.calls[:index], run.followed[:index]):
        lines += writer.call(result, earlier, run.driver, followed)
    lines += [line for name, line in _BEFORE_THE_LAST_CALL.items() if name in used]
    lines += writer.call(result, call, run.driver, follow, **further)
    if "meter" in used:
        lines.append("print('bytes at each step:', meter.steps)")
    return [*blocks, "\n".join([*lines, assertion])]


def _write(target: Path, request: ReproRequest, specimen: Specimen, run: PathRun, finding: Finding | None) -> None:
    violation, inputs = finding and finding.violation, Inputs(specimen.device)
    compares = bool(violation and (violation.reference or "output" in names_in(violation.assertion)))
    compilation = run.driver.compilation(request.compilation)
    writer = Writer(run, specimen, compilation, inputs, compares)
    blocks = _body(writer, finding)
    body = "\n\n".join(block.strip() for block in ["\n".join(inputs.lines), *blocks]).strip()

    weights = specimen.original.state_dict() if target == request.saved else {}
    beside = {f"{target.stem}_{kind}.pt": content for kind, content in (("inputs", inputs.saved), ("weights", weights))}
    target.parent.mkdir(parents=True, exist_ok=True)
    for name, content in beside.items():
        if content:
            torch.save(content, target.with_name(name))
    inputs_file, weights_file = (repr(name) if content else None for name, content in beside.items())
    config = pprint.pformat(_settings(specimen.original.config), width=112, compact=True, sort_dicts=False)
    source = files(__package__).joinpath("script.py.jinja").read_text(encoding="utf-8")
    text = jinja2.Template(source, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        title=one_line(request.title),
        transformers_version=transformers.__version__,
        torch_version=torch.__version__,
        device=specimen.device,
        module=specimen.recipe.module,
        module_folder=_folder_to_add(specimen.recipe.module),
        architecture=type(specimen.original).__name__,
        config=config.replace("\n", _INDENT),
        setup=_setup(specimen),
        is_half=run.part.half_dtype is not None,
        compilation=compilation,
        compiler=compilation and _compiler(compilation),
        tolerance=TOLERANCE,
        error_factor=ERROR_FACTOR,
        imports=sorted(writer.definitions.imports - {"import torch", "import transformers"}),
        helpers=writer.definitions.text,
        body=body,
        names=names_in(body) | names_in(config),
        inputs_file=inputs_file,
        weights_file=weights_file,
    )
    target.write_text(re.sub(r"\n{4,}", "\n\n\n", text) + "\n", encoding="utf-8")


def _compiler(compilation: Compilation) -> str:
    module, _, attribute = compilation.backend.partition(":")
    backend = f"torch._dynamo.lookup_backend({module!r})"
    if attribute:
        backend = f"__import__({module!r}, fromlist=[{attribute!r}]).{attribute}"
    if not (compilation.mode or compilation.options):
        return backend
    settings = f"{compilation.mode!r}, {dict(compilation.options)!r}, {compilation.dynamic}"
    if compilation.backend == "inductor":
        return f"torch._TorchCompileInductorWrapper({settings})"
    return f"torch._TorchCompileWrapper({backend}, {settings})"


def _folder_to_add(module: str) -> str | None:
    """To sys.path, for a module of the user's that is not installed."""
    top = sys.modules[module.partition(".")[0]]
    file = Path(top.__file__ or next(iter(top.__path__)) + "/__init__.py").absolute()
    is_installed = module == "transformers" or file.is_relative_to(sysconfig.get_path("purelib"))
    return None if is_installed else repr(str(file.parents[file.name == "__init__.py"]))


def _settings(config: Any) -> dict[str, Any]:
    def cleaned(values: dict[str, Any]) -> dict[str, Any]:
        return {
            key: cleaned(value) if isinstance(value, dict) else value
            for key, value in values.items()
            if key != "transformers_version"
        }

    return {key: value for key, value in cleaned(config.to_diff_dict()).items() if key != "model_type"}


def _setup(specimen: Specimen) -> list[str]:
    """Plain greedy decoding, and what a checkpoint would supply."""
    statements = []
    for name, module in specimen.original.named_modules():
        if isinstance(module, GenerationMixin) and module.can_generate():
            keys = ("pad_token_id", "bos_token_id", "decoder_start_token_id", "num_beams", "num_return_sequences")
            settings = {key: value for key in keys if (value := getattr(module.generation_config, key)) is not None}
            owner = f"model.get_submodule({name!r})" if name else "model"
            statements.append(f"{owner}.generation_config = type({owner}.generation_config)(**{settings})")
    for dotted, value in specimen.recipe.calling.attributes.items():
        *owners, name = dotted.split(".")
        owner = "model" + "".join(f".{step}" for step in owners if step.isidentifier())
        statements.append(f"setattr({owner}, {name!r}, {value!r})")
    return statements
