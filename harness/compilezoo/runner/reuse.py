"""A cache around `run_case`, which remembers what each result depended on and can tell whether it still holds."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain

from pydantic import BaseModel

from compilezoo.catalogue import scenario_named
from compilezoo.protocol.environment import with_current_tools
from compilezoo.protocol.requests import WHOLE, Footprint, ImportRequest, Survey, Unanswered
from compilezoo.results.result import Case, Imports, Result
from compilezoo.runner.by_products import by_products
from compilezoo.runner.cases import run_case, skipped
from compilezoo.runner.dependencies import Baseline, Dependencies
from compilezoo.runner.edits import edited_functions
from compilezoo.runner.fingerprint import Sources, digest
from compilezoo.runner.run import Run
from compilezoo.runner.store import Store
from compilezoo.runner.verdict import Verdict

# A full disk or a machine going down can bring about any other kind.
_SURELY_THE_MODELS = ("mismatch", "graph_break", "recompile", "never_compiled")
_MODELS = "transformers.models."
_NOTHING = Imports(modules=[])
_LIBRARIES = {"compilezoo", "torch", "transformers", *sys.stdlib_module_names}


class Saved(BaseModel):
    setting: str
    baselines: list[Baseline]  # of its processes
    servers: list[str]  # the name under which the store has the baseline of their server, which cases share
    result: Result
    yielded_ns: int = 0  # of a by-product: when the core check that yielded it ended


class Imported(BaseModel):
    """Says that some modules imported, in the state of the files that its name stands for."""


@dataclass(frozen=True)
class _Server:
    baseline: Baseline | None
    changes: list[str]  # its pieces that have changed
    edited: dict[str, bool]  # its modules whose bytes have


@dataclass(frozen=True)
class LastRun:
    """What a case's last run says of its next."""

    edits: Sequence[str]  # the pieces that it used and that have changed since
    shared_functions: Sequence[str]  # that it executed outside the models' own files, where there are edits
    result: Result
    stands: bool = False  # it may be reused, and not a byte that it read has changed

    @property
    def was_unexpected(self) -> bool:
        return self.result.failure is not None and not self.result.expected

    @property
    def is_untouched(self) -> bool:
        return not (self.edits or self.was_unexpected)


class ResultCache:
    def __init__(self, run: Run, store: Store) -> None:
        self.run, self._store = run, store
        self._sources = Sources()
        self._started_ns = time.time_ns()
        self._dependencies = Dependencies(self._sources, store, lambda: run.servers.survey().exports)
        self._server = cache(self._read_server)
        self._stored_servers: dict[int, tuple[Footprint, str | None]] = {}  # by id, which holding it keeps taken
        self._remember_survey()

    def _remember_survey(self) -> None:
        """Keeps the CPU server's greeting for later runs. Whether a GPU works is asked anew in every run."""
        name = digest(self._sources.installation, self._sources.package("transformers"))
        if survey := self._store.get(Survey, name):
            survey.environment = with_current_tools(survey.environment)
            self.run.servers["cpu"].assume(survey)
        else:
            self._store.put(name, self.run.servers.survey())

    def run_case(self, case: Case, twin: Run | None = None) -> tuple[Result, Verdict]:
        """Saves the result and its by-products. `twin` is this cache's run with other servers."""
        run = twin or self.run
        self._fingerprint(case, _NOTHING)  # reads the packages before the case can run on an edit of them
        last = self._store.get(Saved, digest(case.key))
        saved = self._trusted(case, last)
        if isinstance(saved, Saved) and saved.yielded_ns >= self._started_ns and not self._changes(saved):
            return saved.result, run.judge(case, saved.result)
        with run.servers.noting_footprints() as footprints:
            result, verdict = run_case(run, case)
        if verdict.is_unexpected_failure:
            result = result.model_copy(update={"edited": self._edited(last, footprints)})
        preloaded = run.servers[case.device].preloaded
        for by_product in by_products(run, result):
            self._save(by_product, footprints, preloaded, yielded_ns=time.time_ns())
        return self._save(result, footprints, preloaded), verdict

    def reuse(self, case: Case) -> tuple[Result, Verdict] | str:
        """Returns the last result if nothing that it depends on has changed, or else why the case must run."""
        if isinstance(saved := self._trusted(case, self._store.get(Saved, digest(case.key))), str):
            return saved
        if changes := self._changes(saved):
            return f"{changes[0]} changed"
        if not self._still_imports(saved):
            return "an edited module no longer imports"
        result = self._as_reused(case, saved)
        return result, self.run.judge(case, result)

    def last_run(self, case: Case) -> LastRun | None:
        if (saved := self._store.get(Saved, digest(case.key))) is None:
            return None
        if edits := self._changes(saved):
            executed = (item for each in saved.baselines for item in each.footprint.functions.items())
            shared = [name for module, names in executed if not module.startswith(_MODELS) for name in names]
            return LastRun(edits, shared, saved.result)
        stands = not self._edited_modules(saved) and isinstance(self._trusted(case, saved), Saved)
        return LastRun([], [], self._as_reused(case, saved) if stands else saved.result, stands)

    def _as_reused(self, case: Case, saved: Saved) -> Result:
        fingerprint = self._fingerprint(case, saved.result.imports or _NOTHING)
        is_old = saved.yielded_ns < self._started_ns
        return saved.result.model_copy(update={"reused": is_old, "fingerprint": fingerprint})

    def _edited(self, last: Saved | None, footprints: Sequence[Footprint | None]) -> list[str]:
        """What a failing case executed of the edits since its last good run, and of those that are not committed."""
        edited = [*last.result.edited, *self._changes(last)] if last else []
        for module, name in self._uncommitted:
            if any(name in footprint.functions.get(module, ()) for footprint in filter(None, footprints)):
                edited.append(name)
        return sorted(set(edited))

    @cached_property
    def _uncommitted(self) -> list[tuple[str, str]]:
        return list(edited_functions(self.run.environment().transformers_edits))

    def _edited_modules(self, saved: Saved) -> dict[str, bool]:
        """The modules whose bytes have changed, and whether their docstrings have."""
        edited = [
            *map(self._dependencies.edited, saved.baselines),
            *(self._server(name).edited for name in saved.servers),
        ]
        return {module: its for each in edited for module, its in each.items()}

    def _still_imports(self, saved: Saved) -> bool:
        """transformers reads docstrings and source while a module is imported, so even an edit to prose can stop it."""
        if not (edited := self._edited_modules(saved)):
            return True
        baselines = [*saved.baselines, *filter(None, (self._server(name).baseline for name in saved.servers))]
        # One module may build its docstrings from another's.
        modules = [module for each in baselines for module in each.texts] if any(edited.values()) else list(edited)
        name = digest(self._sources.installation, [self._dependencies.text_of(module) for module in modules])
        if self._store.get(Imported, name) is not None:
            return True
        request = ImportRequest(modules=modules, limits=self.run.settings.limits)
        if isinstance(self.run.servers.ask(request), Unanswered):
            return False
        self._store.put(name, Imported())
        return True

    def _save(
        self, result: Result, own: Sequence[Footprint | None], preloaded: Footprint | None, yielded_ns: int = 0
    ) -> Result:
        """Stores a result with what it depends on. `own` holds its processes' footprints, or None where one died."""
        used = list(filter(None, own))
        servers = [self._store_server(preloaded)] if own else []
        imports = _beside_the_libraries(used)
        if scenario_named(result.scenario).reads_source:
            used = list(map(_whole, [*used, *filter(None, [preloaded])]))
        was_edited = any(map(self._sources.were_edited, used))
        fingerprint = None if was_edited else self._fingerprint(result, imports)
        result = result.model_copy(update={"fingerprint": fingerprint, "imports": imports})
        # Saved even when in doubt, under no setting: an earlier pass must not outlive this result.
        saved = Saved(
            setting="" if was_edited or None in (*own, *servers) else self._setting(result),
            baselines=list(map(self._dependencies.baseline, used)),
            servers=list(filter(None, servers)),
            result=result,
            yielded_ns=yielded_ns,
        )
        if not self._store.put(digest(result.key), saved):
            self._store.drop(Saved, digest(result.key))
        return result

    def _trusted(self, case: Case, saved: Saved | None) -> Saved | str:
        """The last result, or why it would not do even on the same code."""
        if saved is None:
            return "there was no earlier result"
        if not saved.setting:
            return "the last run's process died, or its code was edited meanwhile"
        if saved.setting != self._setting(case):
            return "the tiny model, the options, the harness or the installation changed"
        if not (saved.result.expected and self.run.judge(case, saved.result).agrees) or saved.result.earlier_failures:
            return "the last result needed a retry, or disagrees with the registry"
        return saved

    def may_keep(self, result: Result) -> bool:
        """Whether a result of an interrupted run stands. A red one does, unless the interruption may have caused it."""
        if result.fingerprint != self._fingerprint(result, result.imports or _NOTHING):
            return False
        if (saved := self._store.get(Saved, digest(result.key))) and self._changes(saved):
            return False
        if self.run.judge(result, result).agrees != result.expected:  # the registry has changed its mind
            return False
        return result.expected or result.failure is None or result.failure.kind in _SURELY_THE_MODELS

    def _setting(self, case: Case) -> str:
        """All that a case depends on but the source that it imports."""
        run = self.run
        return digest(
            case.key,
            repr(run.registry.recipe(case.architecture, case.variant)),
            repr(skipped(run.registry, case)),
            run.discovered().get(case.architecture),
            # A new commit changes only those cases whose files it touches.
            run.environment(case.device).model_dump(exclude={"transformers_commit", "transformers_edits"}),
            self._sources.installation,
            repr(run.settings),
        )

    def _fingerprint(self, case: Case, imports: Imports) -> str:
        """Digests a case's setting and whole packages, so that a record can be resumed without the store."""
        entry = self.run.registry.entry(case.architecture)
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

    def _read_server(self, name: str) -> _Server:
        if (baseline := self._store.get(Baseline, name)) is None:
            return _Server(None, ["the cache folder"], {})
        return _Server(baseline, self._dependencies.changes(baseline), self._dependencies.edited(baseline))

    def _changes(self, saved: Saved) -> list[str]:
        servers = (self._server(name).changes for name in saved.servers)
        return list(chain(*map(self._dependencies.changes, saved.baselines), *servers))


def _whole(footprint: Footprint) -> Footprint:
    return footprint.model_copy(update={"functions": {module: [WHOLE] for module in footprint.functions}})


def _beside_the_libraries(used: Sequence[Imports]) -> Imports:
    packages = {name.partition(".")[0] for imports in used for name in imports.modules} - _LIBRARIES
    return Imports(modules=sorted(packages), files=sorted({file for imports in used for file in imports.files}))
