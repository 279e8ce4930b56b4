"""The ways into transformers' continuous batching. Each function here is a driver's `generate`, or serves one."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch
import transformers

from compilezoo.compat.features import Refused

PAGE = 4
# Without num_blocks the cache takes most of the machine's memory.
SERVER = {"num_blocks": 128, "max_batch_tokens": 128, "max_requests_per_batch": 4, "return_logprobs": True}


def need_continuous_batching(model: Any) -> None:
    if not hasattr(getattr(transformers, "ContinuousBatchingConfig", None), "return_logprobs"):
        raise Refused("this transformers' continuous batching returns no log-probabilities")
    paged_cache = import_module("transformers.generation.continuous_batching.cache")
    try:
        paged_cache.group_layers_by_attn_type(model.config.get_text_config())
    except ValueError as error:
        raise Refused(f"the paged cache does not hold its layers: {error}") from None


def server_config(settings: dict[str, Any], compile_config: Any) -> Any:
    config = transformers.ContinuousBatchingConfig
    page = {"page_size" if hasattr(config, "page_size") else "block_size": PAGE}
    if compile_config is None:
        return config(**SERVER | page | settings, use_cuda_graph=False)
    # By default the keys are padded to 16,384 slots, and a GPU replays CUDA graphs.
    padding = {"q_padding_interval_size": 8, "kv_padding_interval_size": 32}
    compiled = {"varlen_compile_config": compile_config, "decode_compile_config": compile_config}
    return config(**SERVER | page | padding | compiled | settings)


def requests_of(input_ids: torch.Tensor, attention_mask: torch.Tensor) -> list[list[int]]:
    return [row[mask.bool()].tolist() for row, mask in zip(input_ids, attention_mask, strict=True)]


@contextmanager
def failing_with_requests() -> Iterator[list[Any]]:
    """Takes the requests' results. A server only logs what its thread raises, so that is raised here."""
    raised: list[BaseException] = []

    def note(record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1]:
            raised.append(record.exc_info[1])
        return False

    results: list[Any] = []
    with patch.object(logging.getLogger("ContinuousBatchingLogger"), "filters", [note]):
        try:
            yield results
        finally:
            if raised:
                raise raised[0]
    if failed := [result.error if result else "it got no result" for result in results if not result or result.error]:
        raise RuntimeError(f"a request failed: {failed[0]}")


def as_output(results: Sequence[Any], **further: Any) -> dict[str, Any]:
    """A request that ends early is filled up with its last token, whose log-probability is then not a number."""
    steps = max(len(result.generated_tokens) for result in results)
    tokens = [(result.generated_tokens + result.generated_tokens[-1:] * steps)[:steps] for result in results]
    logprobs = [(result.logprobs + [float("nan")] * steps)[:steps] for result in results]
    return {"sequences": torch.tensor(tokens), "logprobs": torch.tensor(logprobs), **further}


def generate_batch(
    session: Any,
    input_ids: torch.Tensor,
    attention_mask: torch.Tensor,
    server: dict[str, Any],
    **options: Any,
) -> dict[str, Any]:
    config = transformers.GenerationConfig(**{"eos_token_id": -1} | options)
    with failing_with_requests() as results:
        requests = requests_of(input_ids, attention_mask)
        found = session.model.generate_batch(requests, config, server_config(server, None), warmup=False)
        expected = len(requests) * (config.num_return_sequences or 1)
        results += [*found.values(), *[None] * (expected - len(found))]
    return as_output(results)


def generate_paged(
    session: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor, server: dict[str, Any], **options: Any
) -> dict[str, Any]:
    """generate() returns the tokens alone, so the log-probabilities are taken from the call that it makes."""
    model, inner = session.model, session.model.generate_batch

    def noting(*arguments: Any, **keywords: Any) -> Any:
        found = inner(*arguments, **keywords)
        results.extend(found.values())
        return found

    options |= {"cache_implementation": "paged", "continuous_batching_config": server_config(server, None)}
    with failing_with_requests() as results, patch.object(model, "generate_batch", noting):
        sequences = model.generate(input_ids=input_ids, attention_mask=attention_mask, eos_token_id=-1, **options)
    sequences, expected = sequences.flatten(0, -2), len(input_ids) * options.get("num_return_sequences", 1)
    if len(sequences) != expected:
        raise RuntimeError(f"generate() returned {len(sequences)} sequences, not {expected}")
    output = as_output(results)
    return output | {"sequences": sequences[:, -output["logprobs"].shape[1] :].cpu()}


def manage_requests(
    session: Any,
    input_ids: torch.Tensor,
    attention_mask: torch.Tensor,
    server: dict[str, Any],
    compile_config: Any = None,
    arrivals: Sequence[int] = (),
    cancelled: Sequence[int] = (),
    streaming: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """`arrivals` says in which step each request comes, and `cancelled` is a further one that leaves in the third.

    A hook adds them from the server's own thread, so that no race decides what shares a step.
    """
    model, requests = session.model, requests_of(input_ids, attention_mask)
    config = transformers.GenerationConfig(**{"eos_token_id": -1} | options)
    manager = model.init_continuous_batching(config, continuous_batching_config=server_config(server, compile_config))
    steps: list[list[int]] = []  # the positions that each step was fed

    def admit(step: int) -> None:
        for row, request in enumerate(requests):
            if (arrivals[row] if arrivals else 0) == step:
                manager.add_request(request, request_id=str(row), streaming=streaming)
        if cancelled and step == 0:
            manager.add_request(list(cancelled), request_id="cancelled")
        if cancelled and step == 3:
            manager.cancel_request("cancelled")

    def before_step(_model: Any, _arguments: Any, keywords: dict[str, Any]) -> None:
        if "cu_seq_lens_q" in keywords:  # the server also calls the model once to size its cache
            steps.append(keywords["position_ids"].flatten().tolist())
            admit(len(steps))

    hooks = [] if compile_config else [model.register_forward_pre_hook(before_step, with_kwargs=True)]
    updates: list[Any] = []
    with failing_with_requests() as results:
        admit(0)
        manager.start()
        try:
            while sum(update.is_finished() for update in updates) < len(requests):
                if update := manager.get_result(timeout=0.05):
                    updates.append(update)
                elif not manager.is_running():
                    break
        finally:
            manager.stop(block=True)
            for hook in hooks:
                hook.remove()
        finished = {update.request_id: update for update in updates if update.is_finished()}
        results += [finished.get(str(row)) for row in range(len(requests))]
    return as_output(results, steps=steps, updates=[(each.request_id, each.generated_tokens) for each in updates])
