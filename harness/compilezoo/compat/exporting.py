"""Has generate() decode with a step that transformers' own exporter has exported."""

import copy
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import transformers

Exporter = Callable[[Any, dict[str, Any]], Callable[..., Any]]  # makes a program of a decoder and one step's inputs


def export_decode_steps(model: Any, exporter: Exporter, is_static: bool, wrap: Callable[[Any], Any]) -> None:
    """generate() then exports each decoder's first decode step, and calls that program for every step."""
    programs: dict[Any, Callable[..., Any]] = {}

    def step(decoder: Any, **inputs: Any) -> Any:
        if decoder not in programs:
            caches = (value for value in inputs.values() if isinstance(value, transformers.Cache))
            if not is_static and any(cache.get_seq_length() == 1 for cache in caches):
                return decoder(**inputs)  # torch.export takes a length of 1 for a constant, so the next step is traced
            programs[decoder] = wrap(exporter(decoder, copy.deepcopy(inputs)))
        return programs[decoder](**inputs)

    for decoder in model.modules():
        if isinstance(decoder, transformers.GenerationMixin):
            decoder.get_compiled_call = lambda _config, decoder=decoder: partial(step, decoder)
            if not is_static:
                decoder._valid_auto_compile_criteria = lambda *_: True


def exported_step(decoder: Any, inputs: dict[str, Any]) -> Any:
    from transformers import exporters

    program, traced = exporters.DynamoExporter().export_program(decoder, inputs, exporters.DynamoConfig())
    module = program.module()
    return lambda **step_inputs: module(**{name: step_inputs[name] for name in traced.kwargs})


def saved_program(decoder: Any, inputs: dict[str, Any]) -> Any:
    from transformers import exporters

    with tempfile.TemporaryDirectory() as folder:
        exporters.DynamoExporter().export(decoder, inputs, {"dynamic": True}).save_pretrained(folder)
        return exporters.ExportedModel.from_pretrained(folder, trust_remote_code=True)  # the pickle was just written


def saved_onnx(decoder: Any, inputs: dict[str, Any]) -> Any:
    from transformers import exporters

    with tempfile.TemporaryDirectory() as folder:
        exporters.OnnxExporter().export(decoder, inputs, {"dynamic": True}).save_pretrained(folder)
        return exporters.ExportedModel.from_pretrained(folder, trust_remote_code=False)
