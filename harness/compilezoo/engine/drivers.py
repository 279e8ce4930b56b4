"""A driver is one way to run a model. Its runs of a part are a path."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import torch

from compilezoo.compat.instances import base_of
from compilezoo.engine.rules import Rule, compiles_with_static_cache, uses_static_cache
from compilezoo.engine.steps import Session, Step
from compilezoo.engine.trace import call_arguments
from compilezoo.protocol.requests import Compilation
from compilezoo.registry.schema import Calling
from compilezoo.terms import PathName, ReferenceCache, Stage

if TYPE_CHECKING:
    from compilezoo.engine.calls import Call


def plain_generate(session: Session, **arguments: Any) -> Any:
    return session.model.generate(**arguments)


@dataclass(frozen=True)
class Driver:
    """It runs with every backend, and its name is also the stage at which its failures are placed."""

    name: PathName
    options: Mapping[str, Any] = field(default_factory=dict)  # of generate(), for every call
    steps: tuple[Step, ...] = ()  # they set the model up
    rules: tuple[Rule, ...] = ()  # what must hold of every call
    # Gets the session and all arguments of a call. One that has a loop of its own takes calls that are not steered,
    # and returns their `sequences` and `logits` as generate() would.
    generate: Callable[..., Any] = plain_generate
    is_opaque: bool = False  # no hook runs inside its program, so it cannot be watched for the first wrong module

    def stage(self, _asked: Compilation | None) -> Stage:
        return self.name

    def compilation(self, _asked: Compilation | None) -> Compilation | None:
        return None

    def after(self, *steps: Step) -> Self:
        """The same driver, on a model that these steps have set up first."""
        return replace(self, steps=(*steps, *self.steps))

    def takes(self, function: Callable[..., Any]) -> bool:
        return any(step.function is function for step in self.steps)

    def options_for(self, call: "Call", _compile_config: object) -> dict[str, Any]:
        # Some releases pop keys from an option such as cache_config.
        options = {**self.options, **call.options}
        return {name: dict(value) if type(value) is dict else value for name, value in options.items()}

    def arguments(self, call: "Call", calling: Calling, compile_config: object, **brought: Any) -> dict[str, Any]:
        """All that `generate` gets beside the call's inputs."""
        options = self.options_for(call, compile_config) | brought
        return options if call.is_verbatim else call_arguments(calling, options, call.new_tokens)


@dataclass(frozen=True)
class CompilingDriver(Driver):
    """It runs only with a backend, and the runner tries simpler ones to find the stage of a failure."""

    passes_compile_config: bool = False  # so that generate() compiles. Otherwise a step uses `session.backend`
    cuda_graphs: bool = True  # otherwise Inductor runs without them
    fullgraph: bool = True
    dynamic: bool | None = None

    def stage(self, asked: Compilation | None) -> Stage:
        assert asked
        return asked.stage

    def compilation(self, asked: Compilation | None) -> Compilation:
        assert asked
        if not self.cuda_graphs:
            asked = asked.without_cuda_graphs()
        return replace(asked, fullgraph=asked.fullgraph and self.fullgraph, dynamic=self.dynamic or asked.dynamic)

    def options_for(self, call: "Call", compile_config: object) -> dict[str, Any]:
        options = super().options_for(call, compile_config)
        return options | {"compile_config": compile_config} if self.passes_compile_config else options


def compile_forward(session: Session) -> None:
    """Graph breaks are allowed, as they are for those who type this."""
    for name in session.decoders or [""]:
        decoder = base_of(session.model).get_submodule(name)
        decoder.forward = torch.compile(decoder.forward, backend=session.backend)


# On CUDA a static cache compiles by itself unless told not to.
NO_CACHE = Driver("no_cache", {"use_cache": False, "disable_compile": True})
DEFAULT_CACHE = Driver("dynamic_cache", {"use_cache": True, "disable_compile": True})
STATIC_CACHE = Driver(
    "static_cache", {**DEFAULT_CACHE.options, "cache_implementation": "static"}, rules=(uses_static_cache,)
)
COMPILED = CompilingDriver(
    "compiled",
    {"use_cache": True, "cache_implementation": "static"},
    rules=(compiles_with_static_cache,),
    passes_compile_config=True,
)
# generate() compiles neither prefill nor beam search.
COMPILED_BY_HAND = CompilingDriver("compiled", STATIC_CACHE.options, (Step(compile_forward),), COMPILED.rules)

UNCOMPILED = (DEFAULT_CACHE, STATIC_CACHE)
LADDER = (*UNCOMPILED, COMPILED)
REFERENCES: dict[ReferenceCache, Driver] = {"no_cache": NO_CACHE, "default_cache": DEFAULT_CACHE}
