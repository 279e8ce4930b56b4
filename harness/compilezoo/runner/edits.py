"""The edits in a checkout of transformers that are not committed yet."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from compilezoo.errors import HarnessError
from compilezoo.git import git
from compilezoo.protocol.environment import transformers_checkout
from compilezoo.runner.outline import outline_of


def edited_functions(paths: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields the module and the name of each. `paths` are relative to the checkout."""
    if (checkout := transformers_checkout()) is None:
        return
    for path in paths:
        module = ".".join(PurePosixPath(path).with_suffix("").parts[1:]).removesuffix(".__init__")
        with suppress(OSError, HarnessError):  # the file is new, or gone
            old = outline_of(git(checkout, "show", f"HEAD:{path}").encode()).bodies
            new = outline_of(Path(checkout, path).read_bytes()).bodies
            yield from ((module, name) for name, body in new.items() if old.get(name) != body)


def edited_model_types(paths: Sequence[str]) -> set[str]:
    """A model's folder is named after its type."""
    return {path.parent.name for path in map(PurePosixPath, paths) if path.parent.parent.name == "models"}
