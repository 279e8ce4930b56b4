"""A runner that remembers what each result depended on, and can tell whether it still holds."""

from functools import cached_property
from typing import Any

from pydantic import BaseModel

from compilezoo.protocol.environment import with_current_tools
from compilezoo.protocol.requests import Imports, Reply, Request, Survey
from compilezoo.results.result import Case, Result
from compilezoo.runner.fingerprint import Sources, digest
from compilezoo.runner.sandbox import Sandbox
from compilezoo.runner.store import Store
from compilezoo.runner.verdict import Verdict, judge
from compilezoo.runner.zoo import Zoo
from compilezoo.terms import Device

# A full disk or a machine going down can cause any other kind.
_SURELY_THE_MODELS = ("mismatch", "graph_break", "recompile", "never_compiled")


class Saved(BaseModel):
    setting: str
    sources: dict[str, str]  # the name of a stored `Imports`: the digest of its files
    result: Result


class _TracingSandbox(Sandbox):
    def __init__(self, device: Device, store: Store, sources: Sources) -> None:
        super().__init__(device)
        self._store, self._sources = store, sources
        self._preloaded: tuple[str, str] | None = None
        self.used: list[tuple[str, str] | None] = []  # by the requests so far; None where that is in doubt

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
        if reply.preloaded:
            self._preloaded = self._note(reply.preloaded)
        self.used += [self._preloaded, self._note(reply.imports) if reply.imports else None]
        return reply

    def _note(self, imports: Imports) -> tuple[str, str] | None:
        name, content = digest(imports.modules, imports.files), self._sources.of(imports)
        if self._sources.were_edited(imports):
            return None
        return (name, content) if self._store.get(Imports, name) or self._store.put(name, imports) else None


class RememberingZoo(Zoo):
    def __init__(self, *arguments: Any, store: Store, tier: str, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._store, self._tier = store, tier
        self._sources = Sources()
        self._tracing = {device: _TracingSandbox(device, store, self._sources) for device in self._sandboxes}
        self._sandboxes.update(self._tracing)
        self._contents: dict[str, str] = {}

    def run(self, case: Case) -> tuple[Result, Verdict]:
        setting, fingerprint = self._setting(case), self._fingerprint(case)
        for sandbox in self._tracing.values():
            sandbox.used.clear()
        result, verdict = super().run(case)
        result = result.model_copy(update={"fingerprint": fingerprint})
        used = [item for sandbox in self._tracing.values() for item in sandbox.used]
        # Saved even when in doubt, under no setting: an earlier pass must not outlive this result.
        saved = Saved(setting="" if None in used else setting, sources=dict(filter(None, used)), result=result)
        if not self._store.put(digest(case.key), saved):
            self._store.drop(Saved, digest(case.key))
        return result, verdict

    def reuse(self, case: Case) -> tuple[Result, Verdict] | None:
        """The last result, if it was as expected at the first attempt and nothing that it depends on has changed."""
        saved = self._store.get(Saved, digest(case.key))
        if saved is None or saved.setting != self._setting(case) or self._has_changed(saved):
            return None
        verdict = self.judge(saved.result)
        if not (saved.result.expected and verdict.agrees) or saved.result.earlier_failures:
            return None
        return saved.result.model_copy(update={"reused": True, "fingerprint": self._fingerprint(case)}), verdict

    def may_keep(self, result: Result) -> bool:
        """Whether a result of an interrupted run stands. A red one does, unless the interruption may have caused it."""
        if result.fingerprint != self._fingerprint(result):
            return False
        if (saved := self._store.get(Saved, digest(result.key))) and self._has_changed(saved):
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

    def _fingerprint(self, case: Case) -> str:
        """Coarser than the imports, so that a record can be resumed without the store."""
        entry = self.registry.entry(case.architecture)
        packages = ["transformers", entry.module if entry else "transformers"]
        return digest(self._setting(case), [self._sources.package(name) for name in packages])

    def _has_changed(self, saved: Saved) -> bool:
        for name in saved.sources.keys() - self._contents.keys():
            imports = self._store.get(Imports, name)
            self._contents[name] = self._sources.of(imports) if imports else ""
        return any(self._contents[name] != content for name, content in saved.sources.items())
