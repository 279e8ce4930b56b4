"""A user's own calls, checked for mistakes and encoded."""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from compilezoo.errors import UsageError
from compilezoo.protocol.calls import TO_ENCODE, GivenCalls
from compilezoo.protocol.source import Source
from compilezoo.specimens.encoding import Encoding, SavedProcessor, encoding_of, find_processor, tokenizer_of
from compilezoo.specimens.generation_config import DRAFTING, vetted_arguments
from compilezoo.specimens.media import Prompt
from compilezoo.terms import Modality

_INPUTS: dict[Modality, set[str]] = {
    "text": {"input_ids", "inputs", "inputs_embeds"},
    "image": {"pixel_values"},
    "video": {"pixel_values_videos"},
    "audio": {"input_features", "input_values"},
}
_NEED_THE_TOKENIZER = ("stop_strings", "token_healing")


@dataclass(frozen=True)
class OwnCall:
    inputs: Prompt  # the tensors, and any other object, of which each run needs a copy
    options: Mapping[str, Any]  # the plain values
    encoding: Encoding | None = None

    @property
    def has_prompt(self) -> bool:
        return any(map(torch.is_tensor, self.inputs.values()))

    @property
    def modalities(self) -> set[Modality]:
        return {modality for modality, keys in _INPUTS.items() if self.inputs.keys() & keys}


@dataclass
class OwnCalls:
    source: Source
    model_class: Any
    config: Any
    saved: Any  # the generation config
    folders: Sequence[Path]  # in which the tokenizer may lie
    saved_processor: SavedProcessor | None = None  # once it was loaded
    set_up: dict[str, Any] = field(default_factory=dict)  # what had to be set on the tokenizer

    @cached_property
    def _given(self) -> GivenCalls:
        assert self.source.calls
        given: GivenCalls = pickle.loads(self.source.calls)
        return given

    @cached_property
    def processor(self) -> Any:
        if self._given.tokenizer is not None:
            return self._given.tokenizer
        self.saved_processor = find_processor(self.folders, trust_remote_code=self.source.trust_remote_code)
        return self.saved_processor.processor

    @cached_property
    def calls(self) -> list[OwnCall]:
        calls = []
        for number, call in enumerate(self._given.calls, start=1):
            try:
                calls.append(self._prepared(dict(call)))
            except UsageError as error:
                raise UsageError(f"{self.source.name}: call {number}: {error}") from error
        return calls

    def texts(self, tokens: torch.Tensor) -> list[str]:
        """Decodes each row, or gives the tokens' numbers where there is no tokenizer."""
        try:
            return list(tokenizer_of(self.processor).batch_decode(tokens, skip_special_tokens=True))
        except UsageError:
            return [" ".join(map(str, row)) for row in tokens.tolist()]

    def _prepared(self, call: dict[str, Any]) -> OwnCall:
        to_encode = {key: call.pop(key) for key in TO_ENCODE if key in call}
        if (config := call.pop("generation_config", None)) is not None:
            call = {key: value for key, value in config.to_diff_dict().items() if key != "transformers_version"} | call
        arguments = vetted_arguments(call, self.model_class, self.saved)
        options = {key: value for key, value in arguments.items() if _is_plain(value)}
        inputs = {key: value for key, value in arguments.items() if key not in options}
        if any(map(arguments.get, DRAFTING)) and arguments.get("do_sample", self.saved.do_sample):
            raise UsageError("drafts change what sampling draws, so no reference can follow it. Set do_sample=false")
        if any(options.get(key, getattr(self.saved, key)) for key in _NEED_THE_TOKENIZER):
            inputs.setdefault("tokenizer", tokenizer_of(self.processor))
        encoding = encoding_of(to_encode, self.processor) if to_encode else None
        if encoding:
            if encoding.arguments.get("padding"):
                self._set_up_padding()
            inputs |= encoding.inputs(self.processor)
        self._require_room(inputs, options.get("max_new_tokens", self.saved.max_new_tokens) or 0)
        return OwnCall(inputs, options, encoding)

    def _set_up_padding(self) -> None:
        tokenizer = tokenizer_of(self.processor)
        if tokenizer.pad_token is None:
            self.set_up["pad_token"] = tokenizer.pad_token = tokenizer.eos_token
        if not self.config.is_encoder_decoder and tokenizer.padding_side != "left":
            self.set_up["padding_side"] = tokenizer.padding_side = "left"

    def _require_room(self, inputs: Prompt, new_tokens: int) -> None:
        if not torch.is_tensor(tokens := inputs.get("input_ids", inputs.get("inputs"))) or tokens.is_floating_point():
            return
        config = self.config.get_text_config()
        length = tokens.shape[-1]
        if not length:
            raise UsageError("the prompt is empty")
        if (positions := getattr(config, "max_position_embeddings", None) or 0) <= 0:
            return
        if length > positions:
            raise UsageError(f"the prompt has {length} tokens, and the model has {positions} positions")
        has_table = not (self.config.is_encoder_decoder or getattr(config, "rope_parameters", None))
        if has_table and length + new_tokens - 1 > positions:
            raise UsageError(
                f"{length} tokens of prompt and {new_tokens} new ones exceed the model's {positions} positions"
            )


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)
