"""Finds bad input that only torch and transformers can tell, before any case runs."""

from compilezoo.compat.checkpoints import is_native
from compilezoo.compat.compiling import find_backend, require_inductor_settings
from compilezoo.errors import UsageError
from compilezoo.protocol.requests import Compilation, VetRequest
from compilezoo.protocol.source import Identified, Source
from compilezoo.results.result import Case
from compilezoo.scenarios.preparing import scenario_function
from compilezoo.specimens.checkpoints import require_adapter, require_weights
from compilezoo.specimens.discovery import model_type_of
from compilezoo.specimens.own import open_source
from compilezoo.terms import BUILT_IN_BACKENDS


def vet_case(request: VetRequest) -> None:
    case = request.case
    scenario_function(case.scenario)
    if case.backend not in BUILT_IN_BACKENDS:
        find_backend(case.backend, request.import_folders)
    if case.compile:
        _vet_settings(case)


def _vet_settings(case: Case) -> None:
    asked = Compilation.of(case, "backend")  # which takes them all
    assert asked
    if not (isinstance(asked.fullgraph, bool) and isinstance(asked.dynamic, bool | None)):
        raise UsageError("the compile settings dynamic and fullgraph are true or false")
    if case.backend in BUILT_IN_BACKENDS:  # another backend is the judge of its own options
        require_inductor_settings(asked)
        if case.backend != "inductor" and (asked.mode or asked.options):
            key = next(iter(asked.options), "mode")
            raise UsageError(f"the compile setting {key} is Inductor's, and the backend is {case.backend}")


def identify(source: Source) -> Identified:
    own = open_source(source)
    if source.origin == "weights" and source.path and not source.on_hub:
        require_weights(source.path.parent)
    if source.adapter:
        require_adapter(source.adapter)
    if own.config is not None:
        _ = own.generation_config, own.calls and own.calls.calls  # each raises where it is bad
    return Identified(
        architecture=own.model_class.__name__,
        lineage=tuple(base.__name__ for base in own.model_class.__mro__ if is_native(base)),
        model_type=model_type_of(own.model_class),
        kind=own.kind(),
        parameters=own.count_parameters() if source.real_weights else 0,
        dtype=own.dtype,
    )
