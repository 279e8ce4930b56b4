"""What `compilezoo audit` found."""

from typing import Literal

from compilezoo.results.result import Data, Environment


class Trial(Data):
    """One fault, planted at one site and executed."""

    kind: str
    site: str
    caught: bool
    caught_by_tokens: bool
    gap: float | None
    planted_in: str | None = None  # the module that owns the site, where the fault has one
    module: str | None = None  # the one that the check named


class Audit(Data):
    architecture: str
    trials: tuple[Trial, ...] = ()
    problem: str | None = None  # why there are no trials

    @property
    def blind_to(self) -> list[str]:
        caught = {trial.kind for trial in self.trials if trial.caught}
        return list(dict.fromkeys(trial.kind for trial in self.trials if trial.kind not in caught))


class AuditRecord(Data):
    format: Literal[1] = 1
    environment: Environment
    seed: int
    audits: list[Audit]
