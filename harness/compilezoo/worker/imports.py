"""Notes what a worker imports, and so which source it can have executed. Tracing calls instead would disturb Dynamo."""

import sys
from pathlib import Path

from compilezoo.results.result import Imports


class ImportLog:
    """A finder that finds nothing. It stays in place, since its process ends with the request."""

    def __init__(self) -> None:
        self._before = set(sys.modules)
        self._folders = tuple(f"{Path(folder).absolute()}/" for folder in sys.path)
        self._asked: set[str] = set()
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object) -> None:
        self._asked.add(name)

    def imports(self) -> Imports:
        loaded = sys.modules.keys() - self._before
        # Inductor loads the code that it generates under torch's name.
        modules = (sys.modules[name] for name in loaded if not name.startswith("torch."))
        files = {getattr(module, "__dict__", {}).get("__file__") for module in modules}
        return Imports(
            modules=sorted(name for name in self._asked | loaded if not _is_generated(name)),
            files=sorted(file for file in files if isinstance(file, str) and not file.startswith(self._folders)),
        )


def _is_generated(name: str) -> bool:
    return name.startswith("torch.") and ".compile_tasks." in name
