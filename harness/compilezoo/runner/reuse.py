"""A runner that remembers what each result depended on, and can tell whether it still holds."""

import sys
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, cast

from pydantic import BaseModel

from compilezoo.protocol.environment import with_current_tools
from compilezoo.protocol.requests import WHOLE, Footprint, Reply, Request, Survey
from compilezoo.results.result import Case, Imports, Measurement, Result
from compilezoo.runner.dependencies import Baseline, Dependencies
from compilezoo.runner.fingerprint import Sources, digest
from compilezoo.runner.sandbox import Sandbox
from compilezoo.runner.store import Store
from compilezoo.runner.verdict import Verdict, judge
from compilezoo.runner.zoo import Zoo
from compilezoo.terms import EXPORTS, Device

# A full disk or a machine going down can cause any other kind.
_SURELY_THE_MODELS = ("mismatch", "graph_break", "recompile", "never_compiled")
_NOTHING = Imports(modules=[])
_LIBRARIES = {"compilezoo", "torch", "transformers", *sys.stdlib_module_names}


class Saved(BaseModel):
    setting: str
    baselines: list[Baseline]  # of its processes
    servers: list[str]  # the name under which the store has the baseline of their server, which cases share
    result: Result
    time_ns: int = 0


class _TracingSandbox(Sandbox):
    def __init__(self, device: Device, store: Store, sources: Sources) -> None:
        super().__init__(device)
        self._store, self._sources = store, sources
        self.used: list[Footprint | None] = []  # by the requests so far; None where a process died
        self.preloaded: Footprint | None = None

    def survey(self) -> Survey:
        # Whether a GPU works is asked anew in every run.
        return self._remembered_survey if self._device == "cpu" else super().survey()

    @cached_property
    def _remembered_survey(self) -> Survey:
        name = digest(self._sources.installation, self._sources.package("transformers"))
        if (survey := self._store.get(Survey, name)) is None:
            self._store.put(name, survey := super().survey())
            return survey
        return survey.model_copy(update={"environment": with_current_tools(survey.environment)})

    def ask(self, request: Request) -> Reply:
        reply = super().ask(request)
        self.preloaded = reply.preloaded or self.preloaded
        self.used.append(reply.footprint)
        return reply


class RememberingZoo(Zoo):
    def __init__(self, *arguments: Any, store: Store, tier: str, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._store, self._tier = store, tier
        self._sources, self._started_ns = Sources(), time.time_ns()
        self._sandboxes = {device: _TracingSandbox(device, store, self._sources) for device in self._sandboxes}
        self._dependencies = Dependencies(self._sources, store, lambda: self.survey().exports)
        self._borrowed_servers: Sequence[str | None] = []  # of the result from which the case at hand is taken
        self._server_changes: dict[str, str | None] = {}  # by the name of its baseline
        self._server_names: dict[str, str | None] = {}  # by the digest of its footprint

    @property
    def _tracing(self) -> Mapping[Device, _TracingSandbox]:
        return cast("Mapping[Device, _TracingSandbox]", self._sandboxes)

    def run(self, case: Case) -> tuple[Result, Verdict]:
        setting, sandbox = self._setting(case), self._tracing[case.device]
        self._fingerprint(case, _NOTHING)  # reads the packages before the case can run on an edit of them
        sandbox.used, self._borrowed_servers = [], []
        result, verdict = super().run(case)
        used = list(filter(None, sandbox.used))
        imports = _beside_the_libraries(used)
        if case.scenario in EXPORTS:  # the exporter reads the source of functions that it then replaces
            used = list(map(_whole, used))
        preloaded = [sandbox.preloaded] if sandbox.used and sandbox.preloaded else []
        servers = self._borrowed_servers or list(map(self._store_server, preloaded))
        is_in_doubt = any(self._sources.were_edited(each) for each in used)
        fingerprint = None if is_in_doubt else self._fingerprint(case, imports)
        result = result.model_copy(update={"fingerprint": fingerprint, "imports": imports})
        # Saved even when in doubt, under no setting: an earlier pass must not outlive this result.
        saved = Saved(
            setting="" if is_in_doubt or None in (*sandbox.used, *servers) else setting,
            baselines=list(map(self._dependencies.baseline, used)),
            servers=list(filter(None, servers)),
            result=result,
            time_ns=time.time_ns(),
        )
        if not self._store.put(digest(case.key), saved):
            self._store.drop(Saved, digest(case.key))
        return result, verdict

    def reuse(self, case: Case) -> tuple[Result, Verdict] | None:
        """The last result, if it was as expected at the first attempt and nothing that it depends on has changed."""
        if (saved := self._unchanged(case)) is None:
            return None
        verdict = self.judge(saved.result)
        if not (saved.result.expected and verdict.agrees) or saved.result.earlier_failures:
            return None
        fingerprint = self._fingerprint(case, saved.result.imports or _NOTHING)
        return saved.result.model_copy(update={"reused": True, "fingerprint": fingerprint}), verdict

    def why_not_reused(self, case: Case) -> str:
        """The end of the sentence "It ran because"."""
        if (saved := self._store.get(Saved, digest(case.key))) is None:
            return "there was no earlier result"
        if not saved.setting:
            return "the last run's process died, or its code was edited meanwhile"
        if saved.setting != self._setting(case):
            return "the entry, the options, the harness or the installation changed"
        change = self._first_change(saved)
        return f"{change} changed" if change else "the last result needed a retry, or disagrees with the registry"

    def _quick_pass(self, case: Case) -> Measurement | None:
        return self._pass_from_core_trace(case) or super()._quick_pass(case)

    def _pass_from_core_trace(self, case: Case) -> Measurement | None:
        """This run's core check has made the calls of `capture`, under the same inspection. Only a pass is taken."""
        if (case.scenario, self._tier) != ("capture", "commit") or self._skipped(case):
            return None
        for backend in ("aot_eager", case.backend):
            saved = self._unchanged(case.model_copy(update={"scenario": "forward", "backend": backend}))
            if saved and saved.time_ns > self._started_ns and (passed := as_capture(saved.result)):
                self._tracing["cpu"].used += [each.footprint for each in saved.baselines]
                self._borrowed_servers = saved.servers
                return passed
        return None

    def _unchanged(self, case: Case) -> Saved | None:
        saved = self._store.get(Saved, digest(case.key))
        return saved if saved and saved.setting == self._setting(case) and not self._first_change(saved) else None

    def may_keep(self, result: Result) -> bool:
        """Whether a result of an interrupted run stands. A red one does, unless the interruption may have caused it."""
        if result.fingerprint != self._fingerprint(result, result.imports or _NOTHING):
            return False
        if (saved := self._store.get(Saved, digest(result.key))) and self._first_change(saved):
            return False
        return result.expected or result.failure is None or result.failure.kind in _SURELY_THE_MODELS

    def judge(self, result: Result) -> Verdict:
        return judge(result, result, self.registry, self.environment())

    def _setting(self, case: Case) -> str:
        """All that a case depends on but the source that it imports."""
        entry = self.registry.resolved(case.architecture, case.variant)
        return digest(
            case.key,
            entry and entry.model_dump(mode="json"),
            entry and self.registry.reason(entry),
            self.discovered().get(case.architecture),
            # A new commit changes only those cases whose files it touches.
            self.environment(case.device).model_dump(exclude={"transformers_commit"}),
            self._sources.installation,
            self._tier,
            {name: value for name, value in vars(self).items() if not name.startswith("_") and name != "registry"},
        )

    def _fingerprint(self, case: Case, imports: Imports) -> str:
        """By whole packages, so that a record can be resumed without the store."""
        entry = self.registry.entry(case.architecture)
        packages = ["transformers", entry.module if entry else "transformers", *imports.modules]
        files = self._sources.of(Imports(modules=[], files=imports.files))
        return digest(self._setting(case), [self._sources.package(name) for name in packages], files)

    def _store_server(self, footprint: Footprint) -> str | None:
        """The name under which the store has its baseline. None where that is in doubt."""
        if (key := digest(footprint.model_dump())) not in self._server_names:
            baseline = self._dependencies.baseline(footprint)
            name = digest(key, baseline.digests)
            self._server_names[key] = name if self._store.put(name, baseline) else None
        return None if self._sources.were_edited(footprint) else self._server_names[key]

    def _first_change(self, saved: Saved) -> str | None:
        for name in set(saved.servers) - self._server_changes.keys():
            baseline = self._store.get(Baseline, name)
            self._server_changes[name] = self._dependencies.first_change(baseline) if baseline else "the cache folder"
        own = map(self._dependencies.first_change, saved.baselines)
        return next(filter(None, chain(own, map(self._server_changes.get, saved.servers))), None)


def _whole(footprint: Footprint) -> Footprint:
    return footprint.model_copy(update={"functions": {module: [WHOLE] for module in footprint.functions}})


def _beside_the_libraries(used: Sequence[Imports]) -> Imports:
    packages = {name.partition(".")[0] for imports in used for name in imports.modules} - _LIBRARIES
    return Imports(modules=sorted(packages), files=sorted({file for imports in used for file in imports.files}))


def as_capture(core: Result) -> Measurement | None:
    """With fullgraph, a scalar that is read back stays in the graph. By default it would break it."""
    if core.outcome != "pass" or core.reads_scalars or core.hinders_capture:
        return None
    parts = [part.model_copy(update={"name": "decode_step"}) for part in core.parts if part.name == "short_prompts"]
    facts = core.model_dump(include={"model_type", "kind", "upstream_flag", "traits", "inputs", "graphs", "calls"})
    notes = ["from the core check's trace"]
    return Measurement(outcome="pass", parts=parts, paths=["static_cache", "dynamo"], notes=notes, **facts)
