"""After a mismatch, makes the calls again to find where it arises: in which module, and where in Inductor."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from compilezoo.compat.bisector import bisect_inductor
from compilezoo.engine.agreement import Comparison
from compilezoo.engine.caller import Caller
from compilezoo.engine.calls import Call
from compilezoo.engine.compare import TOLERANCE, Trace
from compilezoo.engine.graphs import GraphCounter
from compilezoo.engine.modules import ModuleLog, Watched, first_wrong_module
from compilezoo.engine.path_run import PathRun
from compilezoo.engine.references import run_reference
from compilezoo.engine.trace import Generation, ModelRaised
from compilezoo.protocol.requests import Compilation
from compilezoo.results.result import Divergence, Texts
from compilezoo.specimens.build import Specimen

_SHARE_OF_GAP = 0.01  # a module that differs by less than this of the logits' gap only rounds


@dataclass(frozen=True)
class Mismatch:
    run: PathRun
    comparison: Comparison
    at: Divergence
    specimen: Specimen
    compilation: Compilation | None  # as the run's driver uses it
    on_start: Callable[[PathRun], None]  # each attempt has a time limit of its own

    def first_wrong_module(self) -> dict[str, Any]:
        """Returns fields of the failure, or none where drafts change the steps or a processor may be at fault."""
        reference = self.comparison.reference.call
        expected, actual = ModuleLog(self.at.step), ModuleLog(self.at.step)
        if self.run.driver.is_opaque:
            return {}
        if reference.compares_scores or not (reference.is_steered and self._calls[-1].is_steered):
            return {}
        try:
            trace = self._replay(actual).trace
            again = run_reference(self.specimen, reference, self.run.reference, expected)
        except ModelRaised:
            return {}
        if not self._shows_in(trace):
            return {"vanishes_when_watched": True}
        if not 0 <= actual.steps - trace.tokens.shape[1] <= 1:  # on CUDA, generate() may run one step too many
            return {}
        mask = self._calls[-1].inputs.get("attention_mask") if self.at.step == 1 else None
        module = first_wrong_module(
            Watched(expected.modules, len(again.generation.trace.tokens), self.comparison.of_reference[0]),
            Watched(actual.modules, len(trace.tokens), self.comparison.of_call[0]),
            mask if mask is not None and mask.ndim == 2 else None,
            max(TOLERANCE / 3, _SHARE_OF_GAP * min(self.at.gap or 1, 1)),
        )
        return {"module": module}

    def place_in_inductor(self) -> dict[str, Any]:
        def is_right() -> bool:
            with suppress(ModelRaised):
                return not self._shows_in(self._replay().trace)
            return False

        return {"narrowed_to": bisect_inductor(is_right)}

    def texts(self) -> dict[str, Any]:
        """What a user's call says when nothing steers it, in the first row where that is not the reference's."""
        decode, expected = self._calls[-1].decode, self.comparison.reference.generation.new_tokens
        if decode is None or expected is None:
            return {}
        try:
            actual = self._replay(is_free=True).new_tokens
        except ModelRaised:
            return {}
        assert actual is not None
        pairs = [
            Texts(reference=one, candidate=other) for one, other in zip(decode(expected), decode(actual), strict=False)
        ]
        return {"texts": next((pair for pair in pairs if pair.reference != pair.candidate), pairs[0])}

    @property
    def _calls(self) -> list[Call]:
        return list(self.run.part.calls[: self.at.call - self.run.part.first_call + 1])

    def _shows_in(self, trace: Trace) -> bool:
        return self.comparison.violation(trace) is not None

    def _replay(self, log: ModuleLog | None = None, *, is_free: bool = False) -> Generation:
        self.on_start(self.run)
        counter = GraphCounter(self.compilation) if self.compilation else None
        caller = Caller(self.specimen, self.run.driver, counter, log)
        calls = (replace(call, keeps=None) for call in self._calls)
        followed = [None] * len(self._calls) if is_free else self.run.followed
        return [caller.make(call, along) for call, along in zip(calls, followed, strict=False)][-1]
