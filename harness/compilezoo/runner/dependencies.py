"""What a process depended on, piece by piece, and which pieces have changed since."""

import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from compilezoo.protocol.requests import WHOLE, Footprint
from compilezoo.results.result import Imports
from compilezoo.runner.fingerprint import Sources, digest
from compilezoo.runner.outline import Outline, outline_of
from compilezoo.runner.store import Store

_MODELS = "transformers.models."
_AUTO = "transformers.models.auto"
_DIGITS = 16


class Text(NamedTuple):
    """Digests of a module's source, in which what no piece holds shows too."""

    whole: str
    docstrings: str


class Baseline(BaseModel):
    footprint: Footprint
    digests: list[str]  # of its pieces, in order
    texts: dict[str, Text]  # by module of transformers


class Dependencies:
    """transformers counts by the function. All other code counts by the bytes of its files."""

    def __init__(self, sources: Sources, store: Store, exports: Callable[[], Mapping[str, Sequence[str]]]) -> None:
        self._sources, self._store, self._exports = sources, store, exports
        self._outlines = cache(self._read_outlines)
        self.text_of = cache(self._read_text)
        # Most cases share most pieces.
        self._functions, self._body = cache(self._read_functions), cache(self._read_body)
        self._top_level, self._mappings = cache(self._read_top_level), cache(self._read_mappings)
        self._outside = cache(self._read_outside)

    def baseline(self, footprint: Footprint) -> Baseline:
        digests = [content[:_DIGITS] for _, content in self._pieces(footprint)]
        modules = (name for name in footprint.modules if name.partition(".")[0] == "transformers")
        texts = {module: self.text_of(module) for module in modules if self._outlines(module)}
        return Baseline(footprint=footprint, digests=digests, texts=texts)

    def edited(self, baseline: Baseline) -> dict[str, bool]:
        """The modules whose bytes have changed, and whether their docstrings have."""
        texts = ((module, old, self.text_of(module)) for module, old in baseline.texts.items())
        return {module: old.docstrings != new.docstrings for module, old, new in texts if old != new}

    def _read_text(self, module: str) -> Text:
        files = [self._sources.file(path) for path in self._sources.paths(Imports(modules=[module]))]
        docstrings = [outline.docstrings for outline in self._outlines(module)]
        return Text(digest(files)[:_DIGITS], digest(docstrings)[:_DIGITS])

    def changes(self, baseline: Baseline) -> list[str]:
        """The titles of the pieces that differ."""
        pieces = zip(self._pieces(baseline.footprint), baseline.digests, strict=True)
        return [piece for (piece, content), old in pieces if content[:_DIGITS] != old]

    def _pieces(self, footprint: Footprint) -> list[tuple[str, str]]:
        """Lists the title and digest of each piece. How many there are depends on the footprint alone."""
        ours = [name for name in footprint.modules if name.partition(".")[0] == "transformers"]
        pieces = []
        for module, functions in footprint.functions.items():
            pieces += self._functions(module, tuple(functions))
        pieces += map(self._top_level, dict.fromkeys([*ours, *footprint.functions]))
        models = [module for module in ours if module.startswith(_MODELS) and not module.startswith(_AUTO)]
        pieces.append(("an entry of the auto mappings", self._mappings(tuple(models))))
        others = tuple(sorted(set(footprint.modules) - set(ours)))
        pieces.append(("a module outside transformers", self._outside(others, tuple(footprint.files), *sys.path)))
        return pieces

    def _read_functions(self, module: str, names: Sequence[str]) -> list[tuple[str, str]]:
        bodies = [outline.bodies for outline in self._outlines(module)]
        return [(module, digest(bodies)) if name == WHOLE else (name, self._body(module, name)) for name in names]

    def _read_body(self, module: str, name: str) -> str:
        return digest([outline.bodies.get(name) for outline in self._outlines(module)])

    def _read_top_level(self, module: str) -> tuple[str, str]:
        # A new file can take a class over from an unchanged one, and a package may scan its folder.
        beside = self._exports().get(module), self._sources.listings(Imports(modules=[module]))
        return f"the top level of {module}", digest([each.top_level for each in self._outlines(module)], beside)

    def _read_outside(self, modules: Sequence[str], files: Sequence[str], *_folders: str) -> str:
        """The folders of sys.path are in the cache's key, since collecting tests adds some."""
        return self._sources.of(Imports(modules=list(modules), files=list(files)))

    def _read_mappings(self, models: Sequence[str]) -> str:
        """The mappings import whatever is looked up in them, so only entries about imported models were used."""
        names = {name for module in models for outline in self._outlines(module) for name in outline.names}
        names |= {module.removeprefix(_MODELS).partition(".")[0] for module in models}
        used = sorted({entry for name in names for entry in self._entries_by_word.get(name, ())})
        return digest([content for _, content in used])

    @cached_property
    def _entries_by_word(self) -> dict[str, list[tuple[int, str]]]:
        """The place and digest of each entry that holds a word."""
        files = (name for listing in self._sources.listings(Imports(modules=[_AUTO])) for name in listing)
        outlines = (outline for name in files for outline in self._outlines(f"{_AUTO}.{Path(name).stem}"))
        found = defaultdict(list)
        for place, entry in enumerate(entry for outline in outlines for entry in outline.entries):
            # A family's further types, such as its draft head's, begin with its name.
            for word in (*entry.words, entry.words[0].rpartition("_")[0]):
                found[word].append((place, entry.digest))
        return found

    def _read_outlines(self, module: str) -> list[Outline]:
        """Returns the outline of each file that the module could come from."""
        outlines = []
        for path in self._sources.paths(Imports(modules=[module])):
            if not (content := self._sources.file(path)):
                continue
            name = digest(self._sources.installation, module, content)
            outline = self._store.get(Outline, name)
            if outline is None and (source := self._sources.unchanged_bytes(path)) is not None:
                self._store.put(name, outline := outline_of(source, has_mappings=module.startswith(_AUTO)))
            outlines.append(outline or Outline(top_level=content))  # a file edited during the run equals no other
        return outlines
