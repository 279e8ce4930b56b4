"""What a scenario asks of a model, as data."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import torch

from compilezoo.compat.exporting import Export
from compilezoo.engine.extras import PeftMethod
from compilezoo.engine.graphs import GraphCounter
from compilezoo.engine.trace import Generation
from compilezoo.protocol.requests import Compilation
from compilezoo.registry.schema import Entry
from compilezoo.results.result import CallCounts, Divergence
from compilezoo.specimens.build import Specimen
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.specimens.media import BATCH, Prompt
from compilezoo.terms import PATHS, FailureKind, PathName, ReferenceCache, SkipKind, Stage, Symptom

# What the compiled path hands to the compiler.
Compiled = Literal["decode_step", "forward", "model", "generate", "exported_generate", Export]
# What a caller does between two calls. `crop_cache` drops one token, and `copy_cache` starts the call's conversation
# from a copy of the first.
Change = Literal["reset_cache", "crop_cache", "copy_cache", "copy_model", "change_weights"]
# Makes further arguments of generate() for a model, such as a tokenizer or a draft model.
Extra = Callable[[Any], AbstractContextManager[dict[str, Any]]]


@dataclass(frozen=True)
class OwnCache:
    """A cache that the caller brings: dynamic on the default cache's path, and static on the others."""

    length: int
    encoder_length: int | None = None
    # Rows, heads and head size, for early_initialization() of the decoder's own cache and then of the encoder's.
    early_shapes: tuple[tuple[int, int, int], ...] = ()


@dataclass(frozen=True)
class Context:
    """How a model is set up before its first call."""

    attention: str | None = None
    cache: OwnCache | None = None
    compiled: Compiled = "decode_step"
    generation_config: tuple[tuple[str, Hashable], ...] = ()  # put into the model's own, by name
    peft: PeftMethod | None = None
    experts: str | None = None
    cuda_graphs: bool = True  # otherwise Inductor runs without them
    fullgraph: bool = True  # otherwise as by default, but the first graph break raises, so that it has a line
    dynamic: bool | None = None
    training: bool = False  # in train() mode, without dropout
    checkpointing: bool = False  # of gradients
    recompiles_freely: bool = False  # past Dynamo's limit

    @property
    def export(self) -> Export | None:
        return next((how for how in get_args(Export) if how == self.compiled), None)

    @property
    def has_static_cache(self) -> bool:
        """On its compiled path."""
        return self.export in (None, "exported_step")

    def compilation(self, asked: Compilation) -> Compilation:
        asked = asked if self.cuda_graphs else asked.without_cuda_graphs()
        return replace(asked, fullgraph=asked.fullgraph and self.fullgraph, dynamic=self.dynamic or asked.dynamic)


@dataclass(frozen=True, eq=False)
class Call:
    """One call of generate(). It must give the logits of its references, with the cache and compiler of its path."""

    inputs: Prompt
    new_tokens: int = NEW_TOKENS
    options: Mapping[str, Any] = field(default_factory=dict)
    references: Sequence["Call"] | None = None  # by default the call itself
    rules: Sequence["Rule"] = ()  # what else must hold
    row: int | None = None  # of a reference that runs one row alone: which row of the batch that is
    follow: torch.Tensor | None = None  # [rows, new tokens]: to force in place of the reference's own choice
    ends: Sequence[int] = ()  # how many new tokens each row has, where rows end early
    after: tuple[Change, ...] = ()
    conversation: int = 0  # each has a cache of its own, where the caller brings them
    inference_mode: bool = False  # otherwise under generate()'s own no_grad
    autocast: bool = False  # to bfloat16, so that rounding decides what is allowed
    banned_drafts: Sequence[int] | None = None  # decode with an assistant: the same model, but for these tokens
    brings: Extra | None = None
    meanwhile: Prompt | None = None  # another thread generates from this, between prefill and decoding
    is_steered: bool = True  # otherwise generate() chooses by itself, and its own output is compared
    is_verbatim: bool = False  # a user's: no token is banned, and its options alone say how it chooses and when it ends
    decode: Callable[[torch.Tensor], list[str]] | None = None  # makes texts of a verbatim call's new tokens
    compares_scores: bool = False  # what the logits processors make of the logits, in place of these
    keeps: Literal["output", "cache_contents", "memory"] | None = None  # for the rules

    @property
    def rows(self) -> int:
        return len(self.inputs["attention_mask"]) if "attention_mask" in self.inputs else BATCH

    def varied(self, **changes: Any) -> "Call":
        """A changed call that must still give what this one gives."""
        return replace(self, references=[self], **changes)


@dataclass(frozen=True)
class Part:
    """Calls that are made in order on one fresh model, once for each path."""

    name: str
    calls: Sequence[Call]
    context: Context = Context()
    reference_context: Context = Context()
    reference_caches: Sequence[ReferenceCache] = ("no_cache", "default_cache")  # the first that is not in doubt
    paths: Sequence[PathName] = PATHS
    specimen: Specimen | None = None  # in place of the fixture's
    half_dtype: torch.dtype | None = None  # the specimen's, where rounding decides what is allowed
    excuses: Literal["nothing", "refusals", "errors"] = "refusals"  # what makes it not applicable, and no failure
    first_call: int = 1  # where the calls are counted on from another part's


@dataclass(frozen=True)
class NotOffered:
    """A part that this model has no use for, or that needs a missing package."""

    name: str
    reason: str
    kind: SkipKind = "not_offered"


@dataclass(frozen=True)
class Search:
    """A part whose sizes or steps Hypothesis draws, and shrinks when it fails."""

    name: str
    layouts: Any  # a strategy
    part_for: Callable[[Any, Any], Part]  # gets the fixture, and what was drawn


@dataclass(frozen=True)
class Observation:
    """One call as it went on one path."""

    call: Call
    generation: Generation
    expected: Generation | None  # of its first reference
    stage: Stage
    entry: Entry
    counter: GraphCounter | None = None  # on the compiled path
    is_right_so_far: bool = True
    context: Context = Context()

    @property
    def counts(self) -> CallCounts | None:
        return self.counter.calls[-1] if self.counter else None


@dataclass(frozen=True)
class Violation:
    """A rule that does not hold."""

    kind: FailureKind
    symptom: Symptom
    message: str
    assertion: str  # the lines with which a script shows it
    divergence: Divergence | None = None
    reference: Call | None = None  # the one that the assertion calls `expected`
    stack: str = ""  # of the model's line that is at fault


Rule = Callable[[Observation], Violation | None]
