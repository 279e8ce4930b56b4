"""What `make branches` measures: how much of each class's decode step the checks reach."""

from pathlib import Path

from pydantic import RootModel

from compilezoo.reading import read_json, validate
from compilezoo.results.result import Data


class Branches(Data):
    """The exits of the `if` statements that a decode step runs in the model's own files."""

    exits: int
    taken: int
    config_exits: int  # of conditions that read nothing but the module and its config
    config_taken: int
    config_taken_by_default: int  # without variants and switches
    missed: list[str]  # the conditions on the config of which one side was never taken

    def __str__(self) -> str:
        return f"{self.taken} of {self.exits}; on the config {self.config_taken} of {self.config_exits}"


BranchCoverage = RootModel[dict[str, Branches]]  # by class


def read_branches(path: Path) -> dict[str, Branches]:
    return validate(BranchCoverage, read_json(path), path).root
