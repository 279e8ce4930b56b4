"""The oldest releases that the harness runs on. Imports neither library, since on an older one it might not."""

import ast
import importlib.util
from pathlib import Path

from packaging.version import Version

from compilezoo.errors import UsageError

OLDEST_TORCH = "2.11"
OLDEST_FOR_CHECK = "5.9"
OLDEST_FOR_SUITE = "5.17"

_VERSION_FILES = {"transformers": "__init__.py", "torch": "version.py"}


def installed(package: str) -> Version | None:
    """Reads a package's version from its source: a checkout on PYTHONPATH has no metadata, or another copy's."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise UsageError(f"{package} is not installed")
    return version_in(Path(spec.origin).parent)


def version_in(package: Path) -> Version | None:
    path = package / _VERSION_FILES[package.name]
    if not path.is_file():
        return None
    for statement in ast.parse(path.read_bytes()).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id="__version__")], value=ast.Constant(value=str(version))):
                return Version(Version(version).base_version)
    return None


def require_releases(*, for_suite: bool = False) -> None:
    for package, oldest in (("torch", OLDEST_TORCH), ("transformers", OLDEST_FOR_CHECK)):
        if (version := installed(package)) and version < Version(oldest):
            raise UsageError(f"{package} {version} is too old: compilezoo needs {package} {oldest} or later")
    if for_suite and (version := installed("transformers")) and version < Version(OLDEST_FOR_SUITE):
        raise UsageError(
            f"transformers {version} is too old for the suite, which needs {OLDEST_FOR_SUITE} or later. "
            f"`compilezoo check ARCH` works back to {OLDEST_FOR_CHECK}."
        )
