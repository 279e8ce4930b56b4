"""The calls of a part, as the statements that a user would type."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from compilezoo.engine.calls import Call
from compilezoo.engine.compare import Trace
from compilezoo.engine.drivers import Driver, plain_generate
from compilezoo.engine.loops import chooses_freely
from compilezoo.engine.path_run import PathRun
from compilezoo.engine.references import without_rounding
from compilezoo.engine.steps import Step
from compilezoo.protocol.requests import Compilation
from compilezoo.specimens.build import Specimen, Subject
from compilezoo.specimens.media import Prompt
from compilezoo.worker.repro.definitions import Definitions

_INLINE_VALUES = 120


class Name(str):
    """An expression, written without quotes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


@dataclass
class Inputs:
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


@dataclass
class Writer:
    """Writes what a Caller does. Where a part has no steps, the script has a plain `model` in place of a session."""

    run: PathRun
    specimen: Specimen
    compilation: Compilation | None  # of the run's path
    inputs: Inputs
    compares: bool  # whether the script reads the logits
    definitions: Definitions = field(default_factory=Definitions)

    def __post_init__(self) -> None:
        drivers, calls = (self.run.driver, self.run.reference), self.run.part.calls
        calls = [*calls, *(reference for call in calls for reference in call.references or ())]
        functions = [step.function for driver in drivers for step in driver.steps]
        functions += [step.function for call in calls for step in call.steps]
        functions += [driver.generate for driver in drivers if driver.generate is not plain_generate]
        everything = Definitions()
        for function in functions:
            everything.name_of(function)
        self._attributes = set(re.findall(r"session\.(\w+)", everything.text))
        self._model = "session.model" if functions else "model"

    def reference(self, call: Call, follow: Trace | None) -> list[str]:
        driver = self.run.reference
        if follow and call.row is not None:
            height = len(follow.tokens) // self.run.part.calls[0].rows
            follow = follow.cut(slice(call.row * height, (call.row + 1) * height))
        lines = [*self.set_up(driver, None), *self.call("expected", call, driver, follow)]
        if (self.run.part.half_dtype or call.rounds) and self.compares:
            lines.append(f"{self._model}.float()")
            lines += self.call("exact", without_rounding(call, torch.float32), driver, follow)
        return lines

    def set_up(self, driver: Driver, compilation: Compilation | None) -> list[str]:
        built = f"build({self.run.part.half_dtype or ''})"
        if self._model == "model":
            return [f"model = {built}"]
        attributes = {
            "build": Name("build"),
            "options": dict(driver.options),
            "decoders": Subject(None, self.specimen.recipe.calling).decoder_names,
            "backend": Name("backend") if compilation else None,
            "counted": Name("counted") if compilation else None,
            "is_inductor": bool(compilation and compilation.backend == "inductor"),
            "arguments": {},
            "caches": {},
        }
        used = {name: value for name, value in attributes.items() if name in self._attributes}
        self.definitions.imports.add("from types import SimpleNamespace")
        return [f"session = SimpleNamespace({_keywords({'model': Name(built), **used})})", *self._plain(driver.steps)]

    def call(self, result: str | None, call: Call, driver: Driver, follow: Trace | None, **further: Any) -> list[str]:
        """`result` names the variable that gets the output, and `further` are more options."""
        call = replace(call, options={**call.options, **further})
        arguments = driver.arguments(call, self.specimen.recipe.calling, Name("compile_config"))
        if self.compares:
            arguments |= {"output_logits": True, "return_dict_in_generate": True}
            if follow and call.is_steered and not chooses_freely(call.options):
                arguments["logits_processor"] = Name(f"follow({follow.tokens.tolist()})")
        written = _keywords(arguments)
        if "arguments" in self._attributes:
            written = f"**dict({written}) | session.arguments"
        start = f"{self._model}.generate("
        if driver.generate is not plain_generate:
            start = f"{self.definitions.name_of(driver.generate)}(session, "
        statement = f"{start}**{self.inputs.name(call.inputs)}, {written})"
        if result:
            statement = f"{result} = {statement}"
        if around := [self._taken(step) for step in (*driver.steps, *call.steps) if step.surrounds_calls]:
            statement = f"with {', '.join(around)}:\n    {statement}"

        lines = self._plain(call.steps)
        if call.options.get("do_sample"):
            lines.append("torch.manual_seed(0)")
        lines.append(statement)
        if self.compares and call.compares_scores:
            scores = f"scores[-{call.new_tokens}:]" if call.is_steered else f'{result}.get("scores")'
            lines.append(f'{result}["logits"] = {scores}')
        return lines

    def _plain(self, steps: Sequence[Step]) -> list[str]:
        return [self._taken(step) for step in steps if not step.surrounds_calls]

    def _taken(self, step: Step) -> str:
        arguments = ["session", *map(self._literal, step.arguments)]
        return f"{self.definitions.name_of(step.function)}({', '.join(arguments)})"

    def _literal(self, value: Any) -> str:
        if inspect.isfunction(value):
            return self.definitions.name_of(value)
        if isinstance(value, dict) and any(map(torch.is_tensor, value.values())):
            return self.inputs.name(value)
        return repr(value)


def _keywords(arguments: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items())
