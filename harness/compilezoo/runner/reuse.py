"""A runner that remembers what each result depended on, and can tell whether it still holds."""

import sys
import time
from collections.abc import Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any, cast

from pydantic import BaseModel

from compilezoo.protocol.environment import with_current_tools
from compilezoo.protocol.requests import WHOLE, Footprint, ImportRequest, Reply, Request, Survey
from compilezoo.results.result import Case, Imports, Measurement, Result
from compilezoo.runner.dependencies import Baseline, Dependencies
from compilezoo.runner.fingerprint import Sources, digest
from compilezoo.runner.sandbox import Sandbox, Sandboxes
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


class Imported(BaseModel):
    """Says that some modules imported, in the state of the files that its name stands for."""


class _TracingSandbox(Sandbox):
    def __init__(self, device: Device, store: Store, sources: Sources) -> None:
        super().__init__(device)
        self._store, self._sources = store, sources
        self.replies: list[Reply] = []  # to the case at hand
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
        self.replies.append(reply)
        return reply


class RememberingZoo(Zoo):
    def __init__(self, *arguments: Any, store: Store, tier: str, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._store, self._tier = store, tier
        self._sources, self._started_ns = Sources(), time.time_ns()
        self._sandboxes = Sandboxes(partial(_TracingSandbox, store=store, sources=self._sources))
        self._dependencies = Dependencies(self._sources, store, lambda: self.survey().exports)
        self._borrowed: Saved | None = None  # the result from which the case at hand is taken
        self._server = cache(self._read_server)
        self._stored_servers: dict[int, tuple[Footprint, str | None]] = {}  # by id, which holding it keeps taken

    @property
    def _tracing(self) -> Mapping[Device, _TracingSandbox]:
        return cast("Mapping[Device, _TracingSandbox]", self._sandboxes)

    def run(self, case: Case) -> tuple[Result, Verdict]:
        self._fingerprint(case, _NOTHING)  # reads the packages before the case can run on an edit of them
        self._tracing[case.device].replies, self._borrowed = [], None
        result, verdict = super().run(case)
        return self._save(result), verdict

    def reuse(self, case: Case) -> tuple[Result, Verdict] | None:
        """The last result, if nothing that it depends on has changed."""
        if isinstance(saved := self._trusted(case), str) or self._changes(saved) or not self._still_imports(saved):
            return None
        fingerprint = self._fingerprint(case, saved.result.imports or _NOTHING)
        return saved.result.model_copy(update={"reused": True, "fingerprint": fingerprint}), self.judge(saved.result)

    def why_not_reused(self, case: Case) -> str:
        """The end of the sentence "It ran because"."""
        if isinstance(saved := self._trusted(case), str):
            return saved
        changes = self._changes(saved)
        return f"{changes[0]} changed" if changes else "an edited module no longer imports"

    def _still_imports(self, saved: Saved) -> bool:
        """transformers reads docstrings and source while a module is imported, so even an edit to prose can stop it."""
        servers = filter(None, (self._server(name)[0] for name in saved.servers))
        baselines = [*saved.baselines, *servers]
        edited = {module: its for each in baselines for module, its in self._dependencies.edited(each).items()}
        if not edited:
            return True
        # One module may build its docstrings from another's.
        modules = [module for each in baselines for module in each.texts] if any(edited.values()) else list(edited)
        name = digest(self._sources.installation, [self._dependencies.text_of(module) for module in modules])
        if self._store.get(Imported, name) is not None:
            return True
        request = ImportRequest(modules=modules, limits=self.limits)
        if self._sandboxes["cpu"].ask(request).answer.outcome != "pass":
            return False
        self._store.put(name, Imported())
        return True

    def _save(self, result: Result) -> Result:
        sandbox, borrowed = self._tracing[result.device], self._borrowed
        own = [reply.footprint for reply in sandbox.replies]  # None where a process died
        used = [*(each.footprint for each in (borrowed.baselines if borrowed else ())), *filter(None, own)]
        baselines = [self._server(name)[0] for name in borrowed.servers] if borrowed else []
        preloaded = [baseline.footprint if baseline else None for baseline in baselines]
        servers = {self._store_server(each) for each in (*preloaded, *([sandbox.preloaded] if own else []))}
        imports = _beside_the_libraries(used)
        if result.scenario in EXPORTS:  # the exporter reads the source of functions that it then replaces
            used = list(map(_whole, [*used, *filter(None, [sandbox.preloaded])]))
        was_edited = any(map(self._sources.were_edited, used))
        fingerprint = None if was_edited else self._fingerprint(result, imports)
        result = result.model_copy(update={"fingerprint": fingerprint, "imports": imports})
        # Saved even when in doubt, under no setting: an earlier pass must not outlive this result.
        saved = Saved(
            setting="" if was_edited or None in (*own, *servers) else self._setting(result),
            baselines=list(map(self._dependencies.baseline, used)),
            servers=sorted(filter(None, servers)),
            result=result,
            time_ns=time.time_ns(),
        )
        if not self._store.put(digest(result.key), saved):
            self._store.drop(Saved, digest(result.key))
        return result

    def _trusted(self, case: Case) -> Saved | str:
        """The last result, or why it would not do even on the same code."""
        if (saved := self._store.get(Saved, digest(case.key))) is None:
            return "there was no earlier result"
        if not saved.setting:
            return "the last run's process died, or its code was edited meanwhile"
        if saved.setting != self._setting(case):
            return "the entry, the options, the harness or the installation changed"
        if not (saved.result.expected and self.judge(saved.result).agrees) or saved.result.earlier_failures:
            return "the last result needed a retry, or disagrees with the registry"
        return saved

    def _quick_pass(self, case: Case) -> Measurement | None:
        return self._pass_from_core_trace(case) or super()._quick_pass(case)

    def _pass_from_core_trace(self, case: Case) -> Measurement | None:
        """This run's core check has made the calls of `capture`, under the same inspection. Only a pass is taken."""
        if (case.scenario, self._tier) != ("capture", "commit") or case.compile or self._skipped(case):
            return None
        for backend in ("aot_eager", case.backend):
            saved = self._trusted(case.model_copy(update={"scenario": "forward", "backend": backend}))
            if isinstance(saved, str) or saved.time_ns < self._started_ns or self._changes(saved):
                continue
            if passed := as_capture(saved.result):
                self._borrowed = saved
                return passed
        return None

    def may_keep(self, result: Result) -> bool:
        """Whether a result of an interrupted run stands. A red one does, unless the interruption may have caused it."""
        if result.fingerprint != self._fingerprint(result, result.imports or _NOTHING):
            return False
        if (saved := self._store.get(Saved, digest(result.key))) and self._changes(saved):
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

    def _store_server(self, footprint: Footprint | None) -> str | None:
        """The name under which the store has its baseline. None where that is in doubt."""
        if footprint is None:
            return None
        if id(footprint) not in self._stored_servers:
            baseline = self._dependencies.baseline(footprint)
            name = digest(baseline.model_dump())
            is_stored = not self._sources.were_edited(footprint) and self._store.put(name, baseline)
            self._stored_servers[id(footprint)] = footprint, name if is_stored else None
        return self._stored_servers[id(footprint)][1]

    def _read_server(self, name: str) -> tuple[Baseline | None, list[str]]:
        """Its baseline, and what has changed of it."""
        baseline = self._store.get(Baseline, name)
        if baseline is None:
            return None, ["the cache folder"]
        return baseline, self._dependencies.changes(baseline)

    def _changes(self, saved: Saved) -> list[str]:
        servers = (self._server(name)[1] for name in saved.servers)
        return list(chain(*map(self._dependencies.changes, saved.baselines), *servers))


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
