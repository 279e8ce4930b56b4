"""The fork server: imports torch and transformers once, then forks a fresh process for each request."""

import gc
import importlib
import sys
import warnings
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import torch
import transformers

from compilezoo.compat.compiling import (
    build_kernels_in_parallel,
    index_sources,
    inductor_options,
    key_caches_by_processor,
    warm_up,
    watch_tracing,
)
from compilezoo.compat.configs import exported_modules
from compilezoo.compat.cuda import accelerator_name, disable_tf32, free_gpu_bytes, make_current
from compilezoo.compat.sources import MODULES_READ
from compilezoo.engine.blame import where_in_dump
from compilezoo.errors import HarnessError
from compilezoo.processes import adopt_orphans
from compilezoo.protocol.environment import current_environment
from compilezoo.protocol.requests import Compilation, Limits, Reply, Request, Survey, Unanswered
from compilezoo.results.result import Failure, Imports
from compilezoo.specimens.discovery import generating_architectures
from compilezoo.worker import watchdog
from compilezoo.worker.functions import FunctionLog
from compilezoo.worker.handlers import answer
from compilezoo.worker.imports import ImportLog

# Most models import and run these, so no fork should have to.
_SHARED_MODULES = (
    "torch.distributed.tensor.experimental",
    "torch.nn.modules.linear",
    "torch.nn.modules.module",
    "torch.nn.modules.normalization",
    "torch.nn.modules.sparse",
    "transformers.activations",
    "transformers.cache_utils",
    "transformers.generation.utils",
    "transformers.integrations.moe",
    "transformers.integrations.sdpa_attention",
    "transformers.masking_utils",
    "transformers.modeling_layers",
    "transformers.modeling_utils",
)
_DUMP_LINES = ("  ", "Stack (", "Extension modules", "Fatal Python error")


def serve(device: str, client: Connection, functions: FunctionLog) -> None:
    adopt_orphans()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    disable_tf32()
    key_caches_by_processor()
    watch_tracing(functions.note_traced)
    client.send(_survey(device, client))

    asked: list[Compilation | None] = []
    while True:
        request: Request[Any] = client.recv()
        preloaded = None
        if (times := asked.count(request.compilation)) < 2:
            with watchdog.ending_with(client), inductor_options(request.compilation):
                _prepare(request.compilation if times else None, device)  # for one case alone, warming up is a loss
            asked.append(request.compilation)
            preloaded = functions.footprint(Imports(modules=sorted(sys.modules)))
        client.send(replace(_answer(request, device, client, functions), preloaded=preloaded))


def _survey(device: str, client: Connection) -> Survey:
    gpu = free_bytes = None
    if device != "cpu":  # in a child: a process that has initialised CUDA cannot fork
        gpu = watchdog.run_forked(lambda _: accelerator_name(device), Limits(), client).result or None
    if gpu:
        free_bytes = watchdog.run_forked(lambda _: free_gpu_bytes(device), Limits(), client).result
    exports: dict[str, list[str]] = {}
    for name, module in sorted(exported_modules().items()):
        exports.setdefault(f"transformers.{module}", []).append(name)
    return Survey(
        exports=exports,
        environment=current_environment(str(torch.__version__), transformers.__version__, gpu),
        architectures=generating_architectures(),
        cuda_build=torch.backends.cuda.is_built(),
        free_gpu_bytes=free_bytes,
    )


def _prepare(compilation: Compilation | None, device: str) -> None:
    for module in _SHARED_MODULES:
        with suppress(ImportError):
            importlib.import_module(module)
    if compilation:
        index_sources(_SHARED_MODULES)
    # Compiling initialises CUDA wherever a GPU is visible, and another backend may start threads.
    if device == "cpu" and compilation and compilation.stage != "backend":
        warm_up(compilation.backend)
    if torch.cuda.is_initialized():
        raise HarnessError("an import initialised CUDA in the fork server, whose forks could then not use it")
    gc.enable()
    gc.freeze()  # or each fork's collector would walk, and so copy, every page of the imports
    gc.set_threshold(100_000)  # tracing makes many short-lived objects, in a process that is itself short-lived


def _answer(request: Request[Any], device: str, client: Connection, functions: FunctionLog) -> Reply[Any]:
    def work(send: watchdog.Send) -> Reply[Any]:
        log, inherited = ImportLog(), functions.used()
        make_current(device)
        if device == "cpu" and request.compilation and request.compilation.backend == "inductor":
            build_kernels_in_parallel()
        with inductor_options(request.compilation):
            found = answer(request, send)
        return Reply(found, functions.footprint(log.imports(), MODULES_READ, inherited))

    ending = watchdog.run_forked(work, request.limits, client)
    if (death := ending.death) is None:
        reply: Reply[Any] = ending.result
        return reply
    last_words = [line for line in death.output.splitlines() if line.strip() and not line.startswith(_DUMP_LINES)]
    message = "\n".join([death.message, *last_words[-3:]])
    failure = Failure(kind=death.kind, stage=None, message=message, where=where_in_dump(death.output))
    if ending.progress is None:  # the tiny model had not generated yet
        return Reply(Unanswered(failure))
    return Reply(ending.progress.ended_by(failure))
