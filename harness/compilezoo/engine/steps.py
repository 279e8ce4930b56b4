"""A step is what a caller does beside generate(): a plain function, with literal arguments.

The engine calls it, `repro` prints its source, and with its arguments it tells one reference from another.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Session:
    """What the steps of one part work on. Each path has its own."""

    model: Any
    build: Callable[[], Any]  # makes a fresh model
    options: Mapping[str, Any]  # those that the path gives to generate()
    decoders: Sequence[str] = ()  # of a pipeline: the submodules whose loops are followed
    backend: Any = None  # for torch.compile, on a path that compiles. It counts graphs
    counted: Any = None  # wraps an exported program, so that it counts as a graph
    is_inductor: bool = False
    arguments: dict[str, Any] = field(default_factory=dict)  # of generate(), for every later call
    caches: dict[int, Any] = field(default_factory=dict)  # by conversation


@dataclass(frozen=True, init=False)
class Step:
    """`function` gets the session and then the arguments, which may also be prompts or other plain functions."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    rounds: bool  # it lowers the precision, so the reference runs without it, in float64

    def __init__(self, function: Callable[..., Any], *arguments: Any, rounds: bool = False) -> None:
        vars(self).update(function=function, arguments=arguments, rounds=rounds)

    @property
    def surrounds_calls(self) -> bool:
        """A context manager is entered for the length of a call. Any other function runs once, before it."""
        return inspect.isgeneratorfunction(inspect.unwrap(self.function))

    def take(self, session: Session) -> Any:
        return self.function(session, *self.arguments)
