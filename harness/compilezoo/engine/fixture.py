"""A specimen, with the prompts and the facts from which a scenario builds its parts."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import torch

from compilezoo.compat.caches import holds_keys, own_layers, recurrent_states
from compilezoo.engine.calls import Call
from compilezoo.engine.compare import Trace, first_divergence, is_informative
from compilezoo.engine.drivers import DEFAULT_CACHE, NO_CACHE, REFERENCES, STATIC_CACHE, Driver
from compilezoo.engine.loops import Finished
from compilezoo.engine.references import References
from compilezoo.engine.trace import ModelRaised, generate
from compilezoo.errors import HarnessError
from compilezoo.specimens.build import Specimen
from compilezoo.specimens.inputs import NEW_TOKENS, distinct_tokens
from compilezoo.specimens.media import BATCH, Prompt
from compilezoo.specimens.own_calls import OwnCalls
from compilezoo.specimens.sizes import SPECIAL_TOKENS, VOCABULARY
from compilezoo.terms import Dtype, Modality, Trait

_TIE_DRAWS = 8
Value = TypeVar("Value")


@dataclass(frozen=True)
class Fixture:
    specimen: Specimen
    dtype: Dtype = "float32"
    layout: str | None = None  # replay this case rather than search
    is_own: bool = False  # a user's model, which cannot be rebuilt with other sizes
    own_calls: OwnCalls | None = None
    needs_a_cache: bool = False  # the registry says that its architecture fails `no_cache`, or has no use for it
    for_cuda_graphs: bool = False  # whether scenarios make their calls as CUDA graphs need them
    draw: int = 0  # goes up when a part's prompts meet a tie
    references: References = field(default_factory=References)
    fed: set[int | None] = field(default_factory=set)  # the prompts that were asked for; None is text alone
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def has_encoder(self) -> bool:
        return self.specimen.recipe.kind == "encoder-decoder"

    @property
    def plain(self) -> Driver:
        """The driver with which the tiny model is known to generate."""
        return REFERENCES[self.specimen.recipe.reference]

    def checkpoint_reference(self) -> Driver:
        """The vote between the caches knows no rounding, so for a user's own calls the registry decides."""
        if self.plain is NO_CACHE or not self.needs_a_cache:
            return NO_CACHE
        self.references.notes["this architecture fails `no_cache`, so the default cache is the reference"] = None
        return DEFAULT_CACHE

    @property
    def on_host(self) -> "Fixture":
        """For probes that may raise: on a GPU, an index out of range would cost the process."""
        if self.specimen.device == "cpu":
            return self
        return self.once("host", lambda: Fixture(replace(self.specimen, device="cpu")))

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._kept:
            self._kept[key] = make()
        value: Value = self._kept[key]
        return value

    # Prompts

    def prompt(self, index: int = 0, *, other: bool = False, media: bool = True) -> Prompt:
        """One of the specimen's prompts; -1 is the longest. `other` has its shape and padding, and other content."""
        index = self.specimen.calls[index]
        self.fed.add(index if media else None)
        return self._prompt(index, 2 * self.draw + other, media)

    def modalities(self, index: int | None) -> list[Modality]:
        return ["text"] if index is None else self.once(("modalities", index), lambda: self.specimen.modalities(index))

    def tokens(self, length: int, salt: int = 0) -> torch.Tensor:
        """[rows, length]: text to add to a prompt."""
        generator = torch.Generator().manual_seed(hash((self.specimen.seed, self.draw, length, salt)))
        vocabulary = getattr(self.specimen.original.config.get_text_config(decoder=True), "vocab_size", VOCABULARY)
        tokens = distinct_tokens(BATCH, length, generator) - SPECIAL_TOKENS
        return (tokens % (vocabulary - SPECIAL_TOKENS) + SPECIAL_TOKENS).to(self.specimen.device)

    def started(self, prompt: Prompt) -> Prompt:
        """With the decoder's first token spelled out, so that more can follow it."""
        if not self.has_encoder:
            return prompt
        start = self.specimen.original.generation_config.decoder_start_token_id
        tokens = torch.full((BATCH, 1), start, device=self.specimen.device)
        return prompt | {"decoder_input_ids": tokens, "decoder_attention_mask": torch.ones_like(tokens)}

    def draw_without_ties(self, index: int) -> int:
        """Chosen before any other path has been looked at."""
        for draw in range(_TIE_DRAWS):
            call = Call(self._prompt(index, draw))
            if not self.references.meets_tie(self.specimen, call, self.plain):
                return draw
        raise HarnessError(f"each of {_TIE_DRAWS} prompts met a top-k tie in the tiny model")

    def plain_prompts(self) -> list[Prompt]:
        """Those of the core check."""
        return [self._prompt(index, self.draw_without_ties(index)) for index in self.specimen.calls]

    def _prompt(self, index: int, draw: int, media: bool = True) -> Prompt:
        specimen = self.specimen
        if not media:
            specimen = replace(specimen, recipe=replace(specimen.recipe, inputs=[]))
        return dict(self.once((index, draw, media), lambda: specimen.prompt(index, draw)))

    # What plain decoding shows

    def decoded(self, prompt: Prompt, new_tokens: int = NEW_TOKENS) -> Trace:
        return self.references.run(self.specimen, Call(prompt, new_tokens), self.plain).generation.trace

    def generates(
        self, prompt: Prompt | None = None, specimen: Specimen | None = None, new_tokens: int = NEW_TOKENS
    ) -> bool:
        subject, options = (specimen or self.specimen).subject(), self.plain.options
        try:
            generate(subject, prompt or self._prompt(0, 0), options, steps=new_tokens)
        except ModelRaised:
            return False
        return True

    def is_random(self, sampling: Mapping[str, Any] | None = None) -> bool:
        """Whether its logits depend on random numbers that it draws. `sampling` must leave one token to choose."""

        def differs() -> bool:
            prompt, options = self._prompt(0, 0), {**self.plain.options, **(sampling or {})}
            try:
                usual = generate(self.specimen.subject(), prompt, options).trace if sampling else self.decoded(prompt)
                other = generate(self.specimen.subject(), prompt, options, usual, seed=1).trace
            except ModelRaised:
                return False  # the part that makes this call reports it
            return first_divergence([usual], [other]) is not None

        return self.once(("is_random", repr(sampling)), differs)

    @property
    def prefilled(self) -> tuple[int, Any]:
        """The rows of the first logits, and the cache after them."""
        caches: list[Any] = []

        def stop(cache: Any) -> None:
            caches.append(cache)
            raise Finished

        def run() -> tuple[int, Any]:
            subject, options = first_decoder_only(self.specimen).subject(), self.plain.options
            return len(generate(subject, self._prompt(0, 0), options, after_step=stop).trace.tokens), caches[0]

        return self.once("prefilled", run)

    @property
    def traits(self) -> list[Trait]:
        layers = own_layers(self.prefilled[1])
        slides = {bool(getattr(layer, "is_sliding", False)) for layer in layers if holds_keys(layer)}
        found: dict[Trait, bool] = {
            "decoder_only": not self.has_encoder,
            "encoder_decoder": self.has_encoder,
            "full_layer": False in slides,
            "sliding_layer": True in slides,
            "recurrent_layer": any(list(recurrent_states(layer)) for layer in layers),
        }
        return [trait for trait, holds in found.items() if holds]

    def replayed(self, driver: Driver) -> list[Trace] | None:
        """The plain calls with another cache; None where the model cannot run with it."""

        def run() -> list[Trace] | None:
            subject, options = self.specimen.subject(), driver.options
            try:
                traces = [generate(subject, each, options, self.decoded(each)).trace for each in self.plain_prompts()]
            except ModelRaised:
                return None
            return traces if all(map(is_informative, traces)) else None

        return self.once(("replayed", driver.name), run)

    @property
    def doubted_reference(self) -> Driver | None:
        """Where plain decoding depends on the cache, the static cache is the third vote. `no_cache` reports that."""
        if self.plain is NO_CACHE:
            return DEFAULT_CACHE
        uncached = self.replayed(NO_CACHE)
        if uncached and not first_divergence(uncached, list(map(self.decoded, self.plain_prompts()))):
            return None
        static = self.replayed(STATIC_CACHE)
        return DEFAULT_CACHE if uncached and static and not first_divergence(uncached, static) else NO_CACHE


def first_decoder_only(specimen: Specimen) -> Specimen:
    """The later models of a pipeline are fed by the first, in ways that a caller has no say in."""
    calling = specimen.recipe.calling
    first = calling.model_copy(update={"decoders": calling.decoders[:1]})
    return replace(specimen, recipe=replace(specimen.recipe, calling=first))
