"""The fork server: imports torch and transformers once, then forks a fresh process for each job.

Started as `python -m compilezoo.worker.server DEVICE SOCKET`. It ends when the socket closes, however the runner died.
"""

import gc
import importlib
import os
import sys
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection

import torch
import transformers

from compilezoo.compat.compiling import disable_tf32, index_sources, inductor_wrapper, warm_up
from compilezoo.engine.blame import where_in_dump
from compilezoo.errors import HarnessError
from compilezoo.processes import adopt_orphans
from compilezoo.protocol.environment import current_environment
from compilezoo.protocol.requests import Imports, Job, Limits, Survey
from compilezoo.results.result import Failure, Measurement
from compilezoo.specimens.discovery import generating_architectures
from compilezoo.terms import Backend
from compilezoo.worker import watchdog
from compilezoo.worker.handlers import run_job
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


def serve(device: str, client: Connection) -> None:
    adopt_orphans()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    disable_tf32()
    client.send_bytes(_survey(device, client).model_dump_json().encode())

    warm: set[tuple[Backend, bool]] = set()
    while True:
        job = Job.model_validate_json(client.recv_bytes())
        preloaded = None
        if (job.case.backend, job.cpp_wrapper) not in warm:
            with watchdog.ending_with(client), inductor_wrapper(cpp=job.cpp_wrapper):
                _prepare(job.case.backend, device)
            warm.add((job.case.backend, job.cpp_wrapper))
            preloaded = Imports(modules=sorted(sys.modules))
        answer = _measure(job, client)
        client.send_bytes(_with_field(answer, "preloaded", preloaded) if preloaded else answer)


def _survey(device: str, client: Connection) -> Survey:
    gpu = None
    if device == "cuda":  # in a child: a process that has initialised CUDA cannot fork
        gpu = (watchdog.run_forked(lambda _: _gpu_name().encode(), Limits(), client).result or b"").decode() or None
    return Survey(
        environment=current_environment(str(torch.__version__), transformers.__version__, gpu),
        architectures=generating_architectures(),
        cuda_build=torch.backends.cuda.is_built(),
    )


def _gpu_name() -> str:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else ""


def _prepare(backend: Backend, device: str) -> None:
    for module in _SHARED_MODULES:
        with suppress(ImportError):
            importlib.import_module(module)
    if backend != "none":
        index_sources(_SHARED_MODULES)
    if device == "cpu" and backend != "none":  # compiling initialises CUDA wherever a GPU is visible
        warm_up(backend)
    if torch.cuda.is_initialized():
        raise HarnessError("an import initialised CUDA in the fork server, whose forks could then not use it")
    gc.collect()
    gc.freeze()  # or each fork's collector would walk, and so copy, every page of the imports
    gc.set_threshold(100_000)  # tracing makes many short-lived objects, in a process that is itself short-lived


def _measure(job: Job, client: Connection) -> bytes:
    def work(send: watchdog.Send) -> bytes:
        log = ImportLog()
        with inductor_wrapper(cpp=job.cpp_wrapper):
            measurement = run_job(job, lambda known: send(known.model_dump_json().encode()))
        return _with_field(measurement.model_dump_json().encode(), "imports", log.imports())

    ending = watchdog.run_forked(work, job.limits, client)
    if (death := ending.death) is None:
        return ending.result or b""
    known = Measurement.model_validate_json(ending.progress) if ending.progress else Measurement(outcome="error")
    last_words = [line for line in death.output.splitlines() if line.strip() and not line.startswith(_DUMP_LINES)]
    failure = Failure(
        kind=death.kind,
        stage=job.stage if ending.progress else None,
        message="\n".join([death.message, *last_words[-3:]]),
        where=where_in_dump(death.output),
    )
    return known.model_copy(update={"failure": failure}).model_dump_json().encode()


def _with_field(answer: bytes, name: str, imports: Imports) -> bytes:
    """A runner that keeps no results ignores the field."""
    return answer.removesuffix(b"}") + f',"{name}":{imports.model_dump_json()}}}'.encode()


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        serve(sys.argv[1], Connection(int(sys.argv[2])))
    os._exit(0)  # tearing torch down takes a second and saves nothing
