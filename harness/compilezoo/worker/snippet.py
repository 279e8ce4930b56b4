"""The lines with which a user makes their first call as it was checked."""

from pathlib import Path

import torch

from compilezoo.compat.checkpoints import is_native
from compilezoo.engine.drivers import compile_forward
from compilezoo.engine.path_run import PathRun
from compilezoo.protocol.requests import Compilation
from compilezoo.protocol.source import is_on_hub
from compilezoo.specimens.encoding import tokenizer_of
from compilezoo.specimens.own_calls import OwnCall, OwnCalls
from compilezoo.terms import Device, Dtype

_LOADERS = {"image": "import PIL.Image", "audio": "import soundfile, soxr"}


def snippet(run: PathRun, own: OwnCalls, device: Device, dtype: Dtype, recompile_limit: int | None) -> str:
    """What came as an object and not from a file goes by a name: `model`, `processor`, `inputs`."""
    assert run.counter
    call, compilation = own.calls[0], run.counter.compilation
    module, _, attribute = compilation.backend.partition(":")
    backend = f"{module}.{attribute}" if attribute else repr(module)
    lines = ["import torch", "import transformers"]
    if attribute:
        lines.append(f"import {module}")
    lines += [*_model(own, device, dtype), *_inputs(own, call)]
    if recompile_limit:
        lines.append(f"torch._dynamo.config.recompile_limit = {recompile_limit}")
    arguments = [f"{key}={value!r}" for key, value in call.options.items()]
    arguments.append("cache_implementation='static'")
    if call.encoding and "tokenizer" in call.inputs:
        arguments.append(f"tokenizer={_tokenizer(own)}")
    if run.driver.takes(compile_forward):
        inner = "model.get_base_model()" if run.part.name == "unmerged" else "model"
        lines.append(f"{inner}.forward = torch.compile({inner}.forward, backend={backend}{_tuning(compilation)})")
        arguments.append("disable_compile=True")
    else:
        tracing = f"fullgraph={compilation.fullgraph}, dynamic={compilation.dynamic}"
        tuning = _tuning(compilation)
        if compilation.options or not compilation.mode:
            tuning = f", mode=None{tuning}"
        lines.append(f"compiled = transformers.CompileConfig(backend={backend}, {tracing}{tuning})")
        if device == "cpu":
            lines.append("compiled._compile_all_devices = True  # or the CPU is left uncompiled")
        arguments.append("compile_config=compiled")
    lines.sort(key=lambda line: not line.startswith("import "))
    return "\n".join([*lines, f"output = model.generate(**inputs, {', '.join(arguments)})"])


def _tuning(compilation: Compilation) -> str:
    """torch.compile takes a mode or options, and not both."""
    mode, options = compilation.mode, dict(compilation.options)
    if mode and options and compilation.backend == "inductor":
        options = torch._inductor.list_mode_options(mode) | options
    if options:
        return f", options={options!r}"
    return f", mode={mode!r}" if mode else ""


def _model(own: OwnCalls, device: Device, dtype: Dtype) -> list[str]:
    source = own.source
    if source.origin == "object" or not is_native(own.model_class):
        return [f"# `model` is yours, in {dtype} on {device}"]
    loaded = f"{own.model_class.__name__}.from_pretrained({_place(source.checkpoint)}, dtype=torch.{dtype})"
    lines = [f"model = transformers.{loaded}.to({device!r})"]
    if source.adapter:
        lines = ["import peft", *lines, f"model = peft.PeftModel.from_pretrained(model, {_place(source.name)})"]
    return lines


def _inputs(own: OwnCalls, call: OwnCall) -> list[str]:
    encoding = call.encoding
    if encoding is None or not all(each.is_file for each in encoding.media):
        return ["# `inputs` are yours: the tensors and other objects of the call"]
    lines = sorted({_LOADERS[each.modality] for each in encoding.media})
    if (saved := own.saved_processor) is None or own.source.origin == "object":
        lines.append("# `processor` is your tokenizer or processor")
    else:
        name = own.source.name if saved.folder == own.source.adapter else own.source.checkpoint
        lines.append(f"processor = transformers.{saved.loader}.from_pretrained({_place(name)})")
    lines += [f"{_tokenizer(own)}.{key} = {value!r}" for key, value in own.set_up.items()]
    method = "" if encoding.method == "__call__" else f".{encoding.method}"
    arguments = ", ".join(f"{key}={value!r}" for key, value in encoding.arguments.items())
    cast = ", model.dtype" if encoding.media else ""
    return [*lines, f"inputs = processor{method}({arguments}).to(model.device{cast})"]


def _tokenizer(own: OwnCalls) -> str:
    return "processor" if tokenizer_of(own.processor) is own.processor else "processor.tokenizer"


def _place(name: str) -> str:
    """The arguments of from_pretrained() for a target."""
    if is_on_hub(name):
        repository, _, revision = name.partition("@")
        return f"{repository!r}, revision={revision!r}" if revision else repr(repository)
    path = Path(name).expanduser()
    return repr(str(path.parent if path.is_file() else path))
