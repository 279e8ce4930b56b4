"""Calls a tiny model in the ways that generate() does not: forward() as training and serving code uses it."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy
import torch

from compilezoo.compat.caches import find_cache
from compilezoo.engine.compare import Trace
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.trace import generate
from compilezoo.errors import error_line
from compilezoo.protocol.probes import Output
from compilezoo.specimens.media import BATCH, Prompt
from compilezoo.specimens.sizes import SPECIAL_TOKENS, WINDOW

_LENGTH = WINDOW + 3
_CACHED = 4  # tokens that go ahead of those that continue a cache
_PADDING = 2
_PACKED = [0, 0, 1, 2, *range(_LENGTH - 4)]  # sequences of one token, of three, and of the rest
_SWITCHES = {"use_cache": False, "output_attentions": True, "output_hidden_states": True, "logits_to_keep": 1}
_THROUGH_KWARGS = ("position_ids", "use_cache", "output_attentions", "output_hidden_states")

Probe = Callable[[], torch.Tensor]


def observe_outputs(fixture: Fixture) -> dict[str, Output]:
    """By probe."""
    return {name: _observed(probe) for name, probe in _Calls(fixture).probes()}


def _observed(probe: Probe) -> Output:
    torch.manual_seed(0)
    numpy.random.seed(0)  # speech models draw their masks in training from it
    try:
        return Output(values=probe().detach().flatten().tolist())
    except Exception as error:
        return Output(raised=error_line(error))


@dataclass
class _Calls:
    fixture: Fixture

    def __post_init__(self) -> None:
        signature = inspect.signature(self.fixture.specimen.original.forward).parameters.values()
        self._parameters = [each.name for each in signature if each.kind is each.POSITIONAL_OR_KEYWORD]
        self._takes_kwargs = any(each.kind is each.VAR_KEYWORD for each in signature)
        self._side = "decoder_" if self.fixture.has_encoder else ""
        self._tokens = self.fixture.tokens(_LENGTH)
        self._codebooks = self.fixture.prefilled[0] // BATCH  # an audio decoder takes a row for each
        self._source = self.fixture.prompt() if self.fixture.has_encoder else {}

    def probes(self) -> Iterator[tuple[str, Probe]]:
        yield "generate_padded", partial(self._generated, 0)
        yield "generate_unpadded", partial(self._generated, 1)
        yield "plain", partial(self._logits, {})
        yield "left_padding", partial(self._padded, slice(_PADDING))
        yield "right_padding", partial(self._padded, slice(-_PADDING, None))
        yield "packed", partial(self._logits, {f"{self._side}position_ids": torch.tensor([_PACKED] * BATCH)})
        yield "cached_step", partial(self._continued, 1)
        yield "cached_tokens", partial(self._continued, _LENGTH - _CACHED)
        if not self.fixture.has_encoder:
            yield "media", self._with_media
        arguments = self._arguments()
        for name in dict.fromkeys([*self._parameters, *(_THROUGH_KWARGS if self._takes_kwargs else ())]):
            if make := arguments.get(name):
                yield name, partial(self._with_argument, make)
        yield "backward", partial(self._gradients, lambda model: self._call(model, {}).logits)
        yield "backward_in_training", partial(self._gradients, self._trained)
        yield "backward_through_cache", partial(self._gradients, partial(self._continued, _LENGTH - _CACHED))

    def _arguments(self) -> dict[str, Callable[[Any], Prompt]]:
        """For each argument, the inputs of a call that passes it. Each is made from the model."""
        first = self._source.get("input_ids", self._tokens)
        positions = torch.arange(1, max(first.shape[1], _LENGTH) + 1).expand(BATCH, -1)
        fixed: dict[str, Prompt] = {name: {name: value} for name, value in _SWITCHES.items()}
        fixed["return_dict"] = {"return_dict": True}
        fixed["labels"] = {"labels": self._tokens}
        fixed["position_ids"] = {"position_ids": positions[:, : first.shape[1]]}
        fixed["decoder_position_ids"] = {"decoder_position_ids": positions[:, :_LENGTH]}
        fixed["token_type_ids"] = {"token_type_ids": torch.zeros_like(first)}

        def embedded(side: str, tokens: torch.Tensor, model: Any) -> Prompt:
            return {f"{side}input_ids": None, f"{side}inputs_embeds": model.get_input_embeddings()(tokens)}

        def encoded(model: Any) -> Prompt:
            return {"encoder_outputs": model.get_encoder()(**self._source)}

        def attended(model: Any) -> Prompt:
            states = model.get_input_embeddings()(self._tokens[:, :_CACHED])
            return {"encoder_hidden_states": states, "encoder_attention_mask": torch.ones(BATCH, _CACHED).long()}

        return {name: partial(_constant, inputs) for name, inputs in fixed.items()} | {
            "inputs_embeds": partial(embedded, "", first),
            "decoder_inputs_embeds": partial(embedded, "decoder_", self._tokens),
            "encoder_outputs": encoded,
            "encoder_hidden_states": attended,
        }

    def _model(self) -> Any:
        return self.fixture.specimen.subject().model

    def _call(self, model: Any, changes: Mapping[str, Any]) -> Any:
        inputs = copy.deepcopy(self._source) | {f"{self._side}input_ids": self._tokens} | dict(changes)
        if (tokens := inputs[f"{self._side}input_ids"]) is not None and len(tokens) == BATCH and tokens.ndim == 2:
            inputs[f"{self._side}input_ids"] = tokens.repeat_interleave(self._codebooks, dim=0)
        return model(**inputs)

    def _generated(self, half: int) -> torch.Tensor:
        """Along fixed tokens, so that a changed choice does not change all later steps."""
        prompt = self.fixture.plain_prompts()[0]
        free = self.fixture.decoded(prompt)
        tokens = SPECIAL_TOKENS + torch.arange(free.tokens.numel()).view(free.tokens.shape) % _LENGTH
        run = partial(generate, self.fixture.specimen.subject(), prompt, self.fixture.plain.options)
        logits = self.fixture.once("along fixed tokens", lambda: run(Trace(tokens, free.logits)).trace.logits)
        return logits.tensor_split(2)[half]

    @torch.no_grad()
    def _logits(self, changes: Mapping[str, Any]) -> torch.Tensor:
        logits: torch.Tensor = self._call(self._model(), changes).logits
        return logits

    def _padded(self, columns: slice) -> torch.Tensor:
        mask = torch.ones_like(self._tokens)
        mask[0, columns] = 0
        tokens = self._tokens.masked_fill(mask == 0, self.fixture.specimen.original.generation_config.pad_token_id)
        return _unpadded(self._logits({f"{self._side}input_ids": tokens, f"{self._side}attention_mask": mask}), mask)

    def _with_media(self) -> torch.Tensor:
        """The unpadded row of the core check's prompt."""
        return self._logits({"input_ids": None} | self.fixture.prompt())[-1]

    @torch.no_grad()
    def _with_argument(self, make: Callable[[Any], Prompt]) -> torch.Tensor:
        model = self._model()
        output = self._call(model, make(model))
        found = [output.logits, *([] if output.get("loss") is None else [output.loss])]
        return torch.cat([each.flatten() for each in found])

    def _continued(self, count: int, model: Any = None) -> torch.Tensor:
        with torch.set_grad_enabled(model is not None):
            model, key = model or self._model(), f"{self._side}input_ids"
            asking = {} if self.fixture.has_encoder else {"use_cache": True}  # an encoder may refuse it
            first = self._call(model, {key: self._tokens[:, :_CACHED]} | asking)
            if (cache := find_cache(first.values())) is None:
                raise ValueError("forward() returns no cache")
            name = next(name for name, value in first.items() if value is cache)
            following = {key: self._tokens[:, _CACHED : _CACHED + count], name: cache} | asking
            logits: torch.Tensor = self._call(model, following).logits
        return logits

    def _trained(self, model: Any) -> torch.Tensor:
        if model.supports_gradient_checkpointing:
            model.gradient_checkpointing_enable()
        logits: torch.Tensor = self._call(model.train(), {}).logits
        return logits

    def _gradients(self, logits_of: Callable[[Any], torch.Tensor]) -> torch.Tensor:
        """Each parameter's gradient, projected on a fixed random direction."""
        model, generator = self._model(), torch.Generator().manual_seed(0)
        logits = logits_of(model)
        (logits * torch.randn(logits.shape, generator=generator)).sum().backward()
        projections = []
        for weight in model.parameters():
            direction = torch.randn(weight.shape, generator=generator)
            projections.append(torch.zeros(()) if weight.grad is None else (weight.grad * direction).sum())
        return torch.stack(projections)


def _constant(inputs: Prompt, _model: Any) -> Prompt:
    return inputs


def _unpadded(logits: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """What a model gives for padding has no meaning."""
    return logits[mask == 1] if logits.shape[:2] == mask.shape else logits
