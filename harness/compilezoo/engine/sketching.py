"""Makes the sketches by which a later run sees that the output has moved."""

import hashlib
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from compilezoo.engine.calls import Call
from compilezoo.engine.compare import Trace, is_informative, spread
from compilezoo.engine.drivers import plain_generate
from compilezoo.engine.modules import ModuleLog
from compilezoo.engine.path_run import PathRun
from compilezoo.engine.references import ReferenceRun
from compilezoo.engine.steps import Step
from compilezoo.results.sketch import ROUNDING, ModelSketch, ModuleSketch, Projection, Sketch
from compilezoo.specimens.build import Specimen
from compilezoo.specimens.weights import is_fixed_table, weights_by_name

_SUMS = 4
_MASKED = 1e30


def project(tensors: Sequence[torch.Tensor]) -> Projection:
    """Banned tokens and masks count as zero."""
    generator = torch.Generator().manual_seed(0)
    sums, variance, size = torch.zeros(_SUMS, dtype=torch.float64), 0.0, 0
    for tensor in (each for each in tensors if each.numel()):
        values = torch.atleast_1d(tensor).double()
        values = values.where(values.abs() < _MASKED, 0).reshape(-1, values.shape[-1])
        down, across = (torch.randint(2, (length, _SUMS), generator=generator) * 2.0 - 1 for length in values.shape)
        sums += (values @ across.double() * down).sum(dim=0)
        variance += float((values - values.mean()).square().sum())
        size += values.numel()
    deviation = math.sqrt(variance / size) if variance else 1.0
    digits = 6 - math.floor(math.log10(deviation))
    rounded = [round(total / math.sqrt(size or 1), digits) for total in sums.tolist()]
    return Projection(sums=rounded, spread=float(f"{deviation:.2g}"), size=size)


def sketches_of(runs: Sequence[PathRun]) -> dict[str, Sketch]:
    """Sketches one part's references, and each uncompiled path that is wrong: it may turn wrong in another way."""
    found: dict[str, Sketch | None] = {}
    for run in (run for run in runs if run.references):
        found[run.part.name] = _sketch(run.references, [each.generation.trace for each in run.references])
        is_wrong = any(failure.symptom == "wrong_logits" and failure.stage == run.stage for failure in run.failures)
        if is_wrong and run.counter is None and run.driver.generate is plain_generate:
            found[f"{run.part.name} on {run.driver.name}"] = _sketch(run.references, run.traces)
    return {name: sketch for name, sketch in found.items() if sketch}


def _sketch(references: Sequence[ReferenceRun], traces: Sequence[Trace]) -> Sketch | None:
    """In half precision, rounding alone would move it."""
    is_rounded = any(
        each.allowed_error is not None or (each.rounding and each.rounding.steps > 1) for each in references
    )
    if not traces or is_rounded or not all(trace.logits.numel() and is_informative(trace) for trace in traces):
        return None
    decode = project([trace.logits[:, 1 : _steps_before_a_tie(trace)] for trace in traces])
    return Sketch(
        calls=_digest([_plain_call(reference.call) for reference in references]),
        prefill=project([trace.logits[:, :1] for trace in traces]),
        decode=decode if decode.size else None,
    )


def _steps_before_a_tie(trace: Trace) -> int:
    """After one, two runs may rightly go on with other tokens."""
    chosen = trace.logits.gather(-1, trace.tokens[..., None].clamp(0, trace.logits.shape[-1] - 1))
    rivals = ((trace.logits - chosen).abs() < ROUNDING * spread(trace)[..., None]).sum(dim=-1) > 1
    return 1 + int((~rivals.any(dim=0)).cumprod(dim=0).sum())


def _plain_call(call: Call) -> object:
    return _plain([call.inputs, call.new_tokens, call.options, call.steps, call.follow, call.compares_scores])


def _plain(value: Any) -> object:
    """The last bits of random floats depend on the processor, so of those the shape alone counts."""
    if torch.is_tensor(value):
        return list(value.shape) if value.is_floating_point() else value.tolist()
    if isinstance(value, Mapping):
        return sorted((str(name), _plain(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Step):
        return value.function.__name__, _plain(value.arguments)
    return value if isinstance(value, str | int | float | None) else type(value).__name__


@torch.no_grad()
def sketch_model(specimen: Specimen) -> ModelSketch:
    """What the code computes, such as a table of positions, is no part of the model but of its output."""
    model = specimen.original
    saved = model.state_dict().keys()
    weights: dict[str, torch.Tensor] = {name: each for name, each in model.named_buffers() if name in saved}
    weights |= weights_by_name(model)
    drawn = {name: weights[name] for name in sorted(weights) if not is_fixed_table(model, name)}
    sums = ((-1) ** zlib.crc32(name.encode()) * float(each.sum(dtype=torch.float64)) for name, each in drawn.items())
    return ModelSketch(
        overrides=_digest(_plain([specimen.recipe.config, specimen.recipe.inputs])),
        names=_digest(list(drawn)),
        shapes=_digest([list(each.shape) for each in drawn.values()]),
        parameters=sum(each.numel() for each in drawn.values()),
        checksum=round(sum(total for total in sums if math.isfinite(total)), 4),
    )


class ModuleSketches(ModuleLog):
    """Keeps a sketch of every module in every step."""

    def __init__(self) -> None:
        super().__init__(step=1)
        self.sketches: list[list[ModuleSketch]] = []

    def end_step(self) -> None:
        self.start_call()
        super().end_step()
        self.sketches.append(
            [
                ModuleSketch(name=name, given=_projected(given), made=_projected(made))
                for name, (given, made) in self.modules.items()
            ]
        )


def _projected(tensor: torch.Tensor | None) -> Projection | None:
    return None if tensor is None else project([tensor])


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:8]
