"""Answers one request, inside the process forked for it."""

from collections.abc import Callable
from functools import singledispatch
from importlib import import_module
from typing import Any

from compilezoo.compat.configs import upstream_flag
from compilezoo.protocol.probes import Probed
from compilezoo.protocol.requests import (
    AuditRequest,
    Checked,
    CheckRequest,
    FlagsRequest,
    IdentifyRequest,
    ImportRequest,
    ProbeRequest,
    Progress,
    RelativesRequest,
    ReproRequest,
    Request,
    VetRequest,
    WatchRequest,
)
from compilezoo.protocol.source import Identified
from compilezoo.results.audit import Trial
from compilezoo.results.sketch import Steps
from compilezoo.specimens.discovery import load_class
from compilezoo.specimens.relatives import relatives
from compilezoo.worker.audit.trials import audit_specimen
from compilezoo.worker.checking import check
from compilezoo.worker.probes.probing import probe
from compilezoo.worker.repro.script import write_scripts
from compilezoo.worker.targets import open_target, why_unanswered
from compilezoo.worker.vetting import identify, vet_case
from compilezoo.worker.watching import watch_modules

Send = Callable[[Progress], None]


def answer(request: Request[Any], send: Send) -> Any:
    try:
        return _handle(request, send)
    except Exception as error:
        return why_unanswered(error)


@singledispatch
def _handle(request: object, _send: Send) -> Any:
    raise NotImplementedError(f"no handler takes a {type(request).__name__}")


@_handle.register
def _check(request: CheckRequest, send: Send) -> Checked:
    return check(request, send)


@_handle.register
def _identify(request: IdentifyRequest, _send: Send) -> Identified:
    return identify(request.source)


@_handle.register
def _vet(request: VetRequest, _send: Send) -> None:
    vet_case(request)


@_handle.register
def _import(request: ImportRequest, _send: Send) -> None:
    for module in request.modules:
        import_module(module)


@_handle.register
def _read_flags(request: FlagsRequest, _send: Send) -> list[bool]:
    return [upstream_flag(load_class(name, module)) for module, name in request.classes]


@_handle.register
def _audit(request: AuditRequest, _send: Send) -> list[Trial]:
    return audit_specimen(open_target(request.target).specimen(), request.faults)


@_handle.register
def _probe(request: ProbeRequest, _send: Send) -> Probed:
    engine, _ = open_target(request.target).engine()
    return probe(engine.fixture)


@_handle.register
def _watch(request: WatchRequest, _send: Send) -> Steps:
    return watch_modules(request)


@_handle.register
def _find_relatives(request: RelativesRequest, _send: Send) -> dict[str, list[str]]:
    return relatives(open_target(request.target).model_class, request.candidates)


@_handle.register
def _write_scripts(request: ReproRequest, _send: Send) -> None:
    write_scripts(request, *open_target(request.target).engine(request.compilation))
