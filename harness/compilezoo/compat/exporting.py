"""Decodes with a step that transformers' own exporter has exported. `repro` copies these functions into its scripts."""

import copy
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import transformers

# For one size and a static cache; or for any batch and length, which only the default cache allows, saved and loaded.
Export = Literal["exported_step", "saved_program", "saved_onnx"]


def export_decode_steps(model: Any, how: Export, wrap: Callable[[Any], Any]) -> None:
    """Has generate() export each decoder's first decode step, and call that program for every step of every call."""
    programs: dict[Any, Callable[..., Any]] = {}

    def step(decoder: Any, **inputs: Any) -> Any:
        if decoder not in programs:
            caches = (value for value in inputs.values() if isinstance(value, transformers.Cache))
            if how != "exported_step" and any(cache.get_seq_length() == 1 for cache in caches):
                return decoder(**inputs)  # torch.export takes a length of 1 for a constant, so the next step is traced
            programs[decoder] = wrap(export_step(decoder, copy.deepcopy(inputs), how))
        return programs[decoder](**inputs)

    for decoder in model.modules():
        if isinstance(decoder, transformers.GenerationMixin):
            decoder.get_compiled_call = lambda _config, decoder=decoder: partial(step, decoder)
            if how != "exported_step":
                decoder._valid_auto_compile_criteria = lambda *_: True


def export_step(decoder: Any, inputs: dict[str, Any], how: Export) -> Any:
    from transformers import exporters

    if how == "exported_step":
        program, traced = exporters.DynamoExporter().export_program(decoder, inputs, exporters.DynamoConfig())
        module = program.module()
        return lambda **step_inputs: module(**{name: step_inputs[name] for name in traced.kwargs})
    exporter = exporters.OnnxExporter() if how == "saved_onnx" else exporters.DynamoExporter()
    with tempfile.TemporaryDirectory() as folder:
        exporter.export(decoder, inputs, {"dynamic": True}).save_pretrained(folder)
        # The flag is for the pickle that was just written.
        return exporters.ExportedModel.from_pretrained(folder, trust_remote_code=how == "saved_program")
