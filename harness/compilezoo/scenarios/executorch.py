"""transformers' wrappers for ExecuTorch, which are parts of the scenario `export`. A device pads to a fixed length."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from compilezoo.compat.artifacts import export_seq2seq, export_with_cache
from compilezoo.compat.features import Refused
from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.compare import TOLERANCE
from compilezoo.engine.drivers import DEFAULT_CACHE, CompilingDriver
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import Observation, Violation, runs_a_graph
from compilezoo.engine.steps import Session
from compilezoo.scenarios.needs import FEW_TOKENS, if_offered, need_cache, need_own_prompt, text_alone

_PROMPT = 6
_PADDING = 4


def executorch(fixture: Fixture) -> Iterator[Part | NotOffered]:
    yield if_offered("executorch", partial(_wrapped, fixture, 0))
    yield if_offered("executorch_padded", partial(_wrapped, fixture, _PADDING))


def _wrapped(fixture: Fixture, padding: int, name: str) -> Part:
    if "recurrent_layer" in fixture.traits:
        raise Refused("transformers' exportable modules hold keys and values alone")
    need_own_prompt(fixture)
    need_cache(fixture)
    text_alone(fixture)
    tokens = fixture.tokens(_PROMPT)[:1]
    prompt = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    call = Call(prompt, FEW_TOKENS, {"output_logits": True}, is_steered=False)
    wrapped = CompilingDriver("compiled", {"padding": padding}, rules=(runs_a_graph,), is_opaque=True)
    if not fixture.has_encoder:
        return Part(name, [call], drivers=(DEFAULT_CACHE, replace(wrapped, generate=continue_exported)))
    wrapped = replace(wrapped, generate=translate_exported)
    if not padding:
        return Part(name, [call], drivers=(DEFAULT_CACHE, wrapped))
    # Held against eager, this would only fail again wherever the wrapper is wrong without padding too.
    return Part(name, [replace(call, references=[], rules=[_ignores_padding], keeps="output")], drivers=[wrapped])


def _ignores_padding(seen: Observation) -> Violation | None:
    output = seen.generation.output
    padded, unpadded = output["logits"][0], output["unpadded"]
    if (gap := float((padded - unpadded).abs().max() / unpadded.std())) <= TOLERANCE:
        return None
    message = f"padding the source moves the first logits by {gap:.2g} of their spread"
    assertion = "compare(output['unpadded'][:, None], output['logits'][0][:, None])"
    return Violation("mismatch", "wrong_logits", message, assertion)


def padded_right(model: Any, tokens: torch.Tensor, padding: int) -> torch.Tensor:
    return torch.nn.functional.pad(tokens, (0, padding), value=model.generation_config.pad_token_id)


@torch.no_grad()
def continue_exported(session: Session, input_ids: torch.Tensor, padding: int, max_new_tokens: int, **_: Any) -> Any:
    """The step takes one token and its position. Decoding goes back to where the padding began."""
    padded = padded_right(session.model, input_ids, padding)
    step = session.counted(export_with_cache(session.model, padded[:, :1], padded.shape[1] + max_new_tokens).module())

    def feed(tokens: torch.Tensor, position: int) -> Any:
        token = tokens[:, position : position + 1].contiguous()
        return step(input_ids=token, cache_position=tokens.new_tensor([position]))[:, -1].clone()

    logits = [[feed(padded, position) for position in range(padded.shape[1])][input_ids.shape[1] - 1]]
    while True:
        input_ids = torch.cat([input_ids, logits[-1].argmax(-1, keepdim=True)], dim=1)
        if len(logits) == max_new_tokens:
            return {"sequences": input_ids, "logits": tuple(logits)}
        logits.append(feed(input_ids, input_ids.shape[1] - 1))


@torch.no_grad()
def translate_exported(session: Session, input_ids: torch.Tensor, padding: int, max_new_tokens: int, **_: Any) -> Any:
    source = padded_right(session.model, input_ids, padding)
    encoder, decoder = export_seq2seq(session.model, source, max_new_tokens)
    states, step, logits = encoder(source), session.counted(decoder), []
    tokens = source.new_tensor([[session.model.generation_config.decoder_start_token_id]])
    unpadded = step(tokens, encoder(input_ids), tokens.new_tensor([0]))[:, -1].clone()
    for position in range(max_new_tokens):
        logits.append(step(tokens[:, -1:].contiguous(), states, tokens.new_tensor([position]))[:, -1].clone())
        tokens = torch.cat([tokens, logits[-1].argmax(-1, keepdim=True)], dim=1)
    return {"sequences": tokens, "logits": tuple(logits), "unpadded": unpadded}
