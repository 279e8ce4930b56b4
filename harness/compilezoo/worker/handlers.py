"""Runs one job, inside the process forked for it."""

import importlib.metadata
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import transformers
from packaging.requirements import Requirement

from compilezoo.compat.checkpoints import is_native
from compilezoo.compat.configs import upstream_flag
from compilezoo.engine.blame import failure_from
from compilezoo.engine.forward import check_forward
from compilezoo.engine.real_weights import measure_speed, rounding_notes
from compilezoo.engine.reference import eager_reference
from compilezoo.engine.sensitivity import require_dependence_on_media
from compilezoo.engine.trace import ModelRaised
from compilezoo.errors import UsageError
from compilezoo.protocol.requests import Job
from compilezoo.protocol.source import Identified, Source, is_on_hub
from compilezoo.registry.schema import Entry
from compilezoo.results.audit import Audited
from compilezoo.results.result import Measurement
from compilezoo.scenarios.bench import Bench
from compilezoo.scenarios.run import run_scenario
from compilezoo.specimens.build import Specimen, build_specimen
from compilezoo.specimens.checkpoints import require_weights
from compilezoo.specimens.config import is_older_release
from compilezoo.specimens.discovery import kind_of, load_class, model_type_of
from compilezoo.specimens.own import open_source
from compilezoo.terms import Device
from compilezoo.worker.audit.trials import run_trials


def run_job(job: Job, on_candidate: Callable[[Measurement], None]) -> Measurement:
    """`on_candidate` gets what is known once the tiny model has generated: a death after that is the model's."""
    if job.source and job.identifies:
        return identify(job.source)
    case, entry, own = job.case, job.entry, None
    facts: dict[str, Any] = {}
    try:
        if missing := [need for need in (entry.requires if entry else []) if not _is_installed(need)]:
            return Measurement(outcome="not_run", notes=[f"needs {', '.join(missing)}"])
        module = entry.module if entry else "transformers"
        own = open_source(job.source) if job.source else None
        if (model_class := own.model_class if own else load_class(case.architecture, module)) is None:
            return Measurement(outcome="not_run", notes=[f"the installed {module} has no such class"])
        entry = entry or Entry(kind=kind_of(model_class), reason="not in the registry")
        facts |= {
            "model_type": model_type_of(model_class),
            "kind": entry.kind,
            "upstream_flag": upstream_flag(model_class),
        }

        specimen = (own.specimen if own else partial(_tiny_specimen, model_class))(entry, case.device, case.seed)
        if job.drafts or not case.is_core:
            on_candidate(Measurement(outcome="fail", **facts))
            measurement = _run_scenario(job, specimen)
        else:
            reference = eager_reference(specimen)
            facts["inputs"] = require_dependence_on_media(reference)
            if job.faults is not None:
                plain = build_specimen(model_class, entry, case.device, case.seed, default_weights=True)
                return Audited(outcome="pass", trials=tuple(run_trials(reference, plain, job.faults)), **facts)
            on_candidate(Measurement(outcome="fail", **facts))
            facts |= {"speed": measure_speed(reference, job.stage)} if job.is_timed else {}
            measurement = check_forward(reference, job.stage)
        if own and own.source.real_weights:
            own.notes += rounding_notes(reference, measurement)
    except Exception as error:
        cause = error.error if isinstance(error, ModelRaised) else error
        measurement = Measurement(outcome="error", failure=failure_from(cause, stage=None))
    return measurement.model_copy(update=facts | {"notes": [*measurement.notes, *(own.notes if own else ())]})


def _tiny_specimen(model_class: Any, entry: Entry, device: Device, seed: int) -> Specimen:
    """On an older release, falls back on the entry's `older` overrides where the usual ones give no working model."""
    if entry.older is None or not is_older_release():
        return build_specimen(model_class, entry, device, seed)
    with suppress(Exception):
        specimen = build_specimen(model_class, entry, device, seed)
        require_dependence_on_media(eager_reference(specimen))
        return specimen
    config_class = entry.older.config_class and getattr(transformers, entry.older.config_class)
    entry = entry.model_copy(update={"config": entry.older.config, "inputs": entry.older.inputs or entry.inputs})
    return build_specimen(model_class, entry, device, seed, config_class=config_class)


def _run_scenario(job: Job, specimen: Specimen) -> Measurement:
    case, bench = job.case, Bench(specimen, job.case.dtype, job.layout, is_own=job.source is not None)
    # In half precision the core check's tolerance means nothing, and `half` has the rule that does.
    scenario = "half" if case.dtype != "float32" else case.scenario
    if job.drafts:
        from compilezoo.worker.repro.drafts import write_drafts

        return write_drafts(bench, scenario, job.stage, job.title, job.drafts)
    return run_scenario(bench, scenario, job.stage).measurement()


def _is_installed(need: str) -> bool:
    requirement = Requirement(need)
    try:
        return requirement.specifier.contains(importlib.metadata.version(requirement.name), prereleases=True)
    except importlib.metadata.PackageNotFoundError:
        return False


def identify(source: Source) -> Identified:
    try:
        own = open_source(source)
        if source.origin == "weights" and source.path and not is_on_hub(source.name):
            require_weights(source.path.parent)
        return Identified(
            outcome="pass",
            architecture=own.model_class.__name__,
            lineage=tuple(base.__name__ for base in own.model_class.__mro__ if is_native(base)),
            model_type=model_type_of(own.model_class),
            kind=own.kind(),
            parameters=own.count_parameters() if source.real_weights else 0,
        )
    except UsageError as error:
        return Identified(outcome="error", bad_input=str(error))
    except Exception as error:
        return Identified(outcome="error", failure=failure_from(error, stage=None))
