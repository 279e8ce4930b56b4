"""The wrappers for ExecuTorch, AOTInductor, and the caches of the compiler."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


def export_with_cache(model: Any, token: torch.Tensor, length: int) -> Any:
    from transformers.integrations.executorch import TorchExportableModuleForDecoderOnlyLM

    model.generation_config.update(use_cache=True, cache_implementation="static")
    module = TorchExportableModuleForDecoderOnlyLM(model, batch_size=1, max_cache_len=length)
    with torch.no_grad():
        return module.export(input_ids=token.contiguous(), strict=True)


def export_seq2seq(model: Any, source: torch.Tensor, length: int) -> tuple[Any, Any]:
    """Returns the exported encoder and the exported step of the decoder."""
    from transformers.integrations.executorch import Seq2SeqLMExportableModule

    module = Seq2SeqLMExportableModule(model, max_hidden_seq_length=2 * source.shape[1], max_cache_length=length)
    module.export(encoder_input_ids=source)
    return module.exported_encoder.module(), module.exported_decoder.module()


def package(program: Any, path: str) -> None:
    with torch.no_grad():
        torch._inductor.aoti_compile_and_package(program, package_path=path)


@contextmanager
def empty_compiler_caches() -> Iterator[None]:
    from torch._inductor.utils import fresh_cache

    torch._dynamo.utils.counters.clear()
    with fresh_cache():
        yield


def graphs_from_cache() -> int:
    return int(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"])
