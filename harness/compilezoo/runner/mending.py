"""When a tiny model does not build or run, tries the overrides of the classes that it may come from."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import tomlkit

from compilezoo.protocol.requests import CheckRequest, RelativesRequest, Unanswered
from compilezoo.results.result import Case, Measurement
from compilezoo.runner.run import Run
from compilezoo.runner.stages import measure_whole


def likely_overrides(run: Run, case: Case, measurement: Measurement) -> str | None:
    """Returns a note with the fewest of a relative's overrides under which it runs."""
    source, failure = run.settings.source, measurement.failure
    was_built_or_run = failure is not None and failure.kind == "exception" and measurement.kind is not None
    if not was_built_or_run or not run.registry.has_overrides or (source and source.real_weights):
        return None
    target = run.target(case.model_copy(update={"scenario": "forward", "backend": "none", "dtype": "float32"}))

    def runs_with(settings: Sequence[str]) -> bool:
        request = CheckRequest(target=replace(target, config=[*target.config, *settings]), limits=run.settings.limits)
        return measure_whole(run.servers, request).outcome in ("pass", "fail")

    if not case.is_core and runs_with([]):
        return None
    configs = run.registry.overrides()
    candidates = {name: list(config) for name, config in configs.items()}
    relatives = run.servers.ask(RelativesRequest(target=target, candidates=candidates, limits=run.settings.limits))
    for name, keys in ({} if isinstance(relatives, Unanswered) else relatives).items():
        settings = list(_as_settings({key: configs[name][key] for key in keys}))
        if not runs_with(settings):
            continue
        for setting in settings[:]:
            fewer = [each for each in settings if each != setting]
            if fewer and runs_with(fewer):
                settings = fewer
        options = shlex.join(word for setting in settings for word in ("--config", setting))
        return f"its code is like that of {name}, and it runs with this from that entry: {options}"
    return None


def _as_settings(config: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in config.items():
        if isinstance(value, dict) and value and all(map(str.isidentifier, value)):
            yield from _as_settings(value, f"{prefix}{key}.")
        else:
            inline = tomlkit.array()
            inline.append(value)
            yield f"{prefix}{key}={inline.as_string()[1:-1]}"
