"""Turns the transcripts of a failing path and its reference into a script. Runs inside a job's process."""

import pprint
import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path as FilePath
from typing import Any

import jinja2
import torch
import transformers
from transformers import GenerationMixin

from compilezoo.engine.compare import TOLERANCE
from compilezoo.scenarios.path import Path
from compilezoo.scenarios.transcript import Call, Code
from compilezoo.specimens.build import Specimen
from compilezoo.specimens.media import Prompt
from compilezoo.terminal import one_line
from compilezoo.terms import Stage

_INLINE_VALUES = 120
_COMPILERS: dict[Stage, str] = {
    "dynamo": 'torch._dynamo.lookup_backend("eager")',
    "aot": 'torch._dynamo.lookup_backend("aot_eager")',
    "inductor": 'torch._dynamo.lookup_backend("inductor")',
    "cudagraphs": 'torch._TorchCompileInductorWrapper("reduce-overhead", None, None)',
}


@dataclass
class _Inputs:
    """Gives each distinct prompt a name. Tokens are written out; media go into a file."""

    device: str

    def __post_init__(self) -> None:
        self.lines: list[str] = []
        self.saved: dict[str, Any] = {}
        self._names: dict[str, str] = {}

    def name(self, prompt: Prompt) -> str:
        source = "".join(f"    {key}={self._value(key, value)},\n" for key, value in prompt.items())
        if source not in self._names:
            self._names[source] = name = f"inputs{len(self._names) + 1}"
            self.lines.append(f"{name} = dict(\n{source})")
        return self._names[source]

    def _value(self, key: str, value: Any) -> str:
        if not torch.is_tensor(value):
            return repr(value) if isinstance(value, int | float | str | list) else "None"
        if value.dtype == torch.long and 0 < value.numel() <= _INLINE_VALUES:
            return f"torch.tensor({value.tolist()}{'' if self.device == 'cpu' else f', device={self.device!r}'})"
        value = value.cpu()
        same = (name for name, old in self.saved.items() if old.dtype == value.dtype and torch.equal(old, value))
        name = next(same, f"{key}{len(self.saved) + 1}")
        self.saved[name] = value
        return f"saved[{name!r}]"


def write_script(target: FilePath, title: str, path: Path, shows: str, *, save_weights: bool) -> None:
    """`shows` are the script's last lines. Without them it is the path's last statement that fails."""
    specimen, inputs = path.bench.specimen, _Inputs(path.bench.specimen.device)
    compares = bool(re.search(r"\b(expected|output)\b", shows))
    blocks = []
    if path.reference and "expected" in shows:
        blocks.append("# The reference\n" + _statements(path.reference, inputs, "expected", compares))
    lines = _statements(path, inputs, "output", compares).splitlines()
    if "graphs_before" in shows:
        lines.insert(-1, "graphs_before = len(graphs)")
    if "meter." in shows:
        call = lines.pop().removeprefix("output = ").removesuffix(")")
        lines += ["meter = Meter()", f"{call}, stopping_criteria=[meter])", "print('bytes at each step:', meter.steps)"]
    blocks.append("\n".join([f"# {one_line(path.during or 'The call that fails')}", *lines, shows]).strip())
    body = "\n\n".join(["\n".join(inputs.lines), *blocks]).strip()

    beside = {"inputs": inputs.saved, "weights": specimen.original.state_dict() if save_weights else {}}
    names = {kind: f"{target.stem}_{kind}.pt" for kind, content in beside.items() if content}
    target.parent.mkdir(parents=True, exist_ok=True)
    for kind, name in names.items():
        torch.save(beside[kind], target.with_name(name))
    config = pprint.pformat(_settings(specimen.original.config), width=112, compact=True, sort_dicts=False)
    source = files("compilezoo.worker.repro").joinpath("script.py.jinja").read_text(encoding="utf-8")
    text = jinja2.Template(source, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        title=one_line(title),
        transformers_version=transformers.__version__,
        torch_version=torch.__version__,
        device=specimen.device,
        module=specimen.entry.module,
        architecture=type(specimen.original).__name__,
        config=config.replace("\n", "\n" + " " * len("CONFIG = ")),
        has_infinity=re.search(r"\binf\b", config + body),
        setup=_setup(specimen),
        compiler=_COMPILERS.get(path.stage),
        tolerance=TOLERANCE,
        body=body,
        uses=lambda name: re.search(rf"={name}\b", body),
        inputs_file="inputs" in names and repr(names["inputs"]),
        weights_file="weights" in names and repr(names["weights"]),
    )
    target.write_text(re.sub(r"\n{4,}", "\n\n\n", text) + "\n", encoding="utf-8")


def _statements(path: Path, inputs: _Inputs, result: str, compares: bool) -> str:
    lines = ["model = build()"]
    for statement in path.transcript:
        if isinstance(statement, str):
            lines.append(statement)
            continue
        lines.append(statement.form.format(result=result, arguments=_arguments(statement, inputs, compares)))
    return "\n".join(lines[1:] if lines[1:] and lines[1].startswith("model = ") else lines)


def _arguments(call: Call, inputs: _Inputs, compares: bool) -> str:
    options = dict(call.options)
    if compares and options:
        options |= {"output_logits": True, "return_dict_in_generate": True}
        options |= {"logits_processor": Code(f"follow({call.follow})")} if call.follow else {}
    return ", ".join([f"**{inputs.name(call.prompt)}", *(f"{name}={value!r}" for name, value in options.items())])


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
    for dotted, value in specimen.entry.adapter.attributes.items():
        *owners, name = dotted.split(".")
        owner = "model" + "".join(f".{step}" for step in owners if step.isidentifier())
        statements.append(f"setattr({owner}, {name!r}, {value!r})")
    return statements
