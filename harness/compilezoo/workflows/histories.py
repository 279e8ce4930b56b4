"""What `bisect` searches: the releases of a package, or the commits of a checkout."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Protocol

from packaging.version import InvalidVersion, Version

from compilezoo.errors import HarnessError, UsageError
from compilezoo.files import writing
from compilezoo.git import git
from compilezoo.patching.tree import PACKAGE
from compilezoo.runner.store import DEFAULT_FOLDER

RELEASES_FOLDER = DEFAULT_FOLDER / "releases"
_PACKAGES = ("transformers", "torch")


class History(Protocol):
    noun: str
    good: str
    bad: str

    def between(self, goods: Collection[str], bad: str) -> list[str]:
        """The points that may still be the first bad one, but for `bad`. The one that halves them best comes first."""

    def install(self, point: str) -> Path:
        """Installs a point, and returns the folder to import it from."""

    def describe(self, point: str) -> str: ...


class Releases:
    """A package's releases, each in a folder of its own."""

    noun = "release"

    def __init__(self, good: str, bad: str, folder: Path) -> None:
        packages = {name.rpartition("==")[0].strip() or _PACKAGES[0] for name in (good, bad)}
        self._package = packages.pop()
        self._folder = folder
        if packages or self._package not in _PACKAGES:
            raise UsageError("--good and --bad must be releases of transformers, or both of torch, as torch==2.12.0")
        numbers = [_release_number(name.rpartition("==")[2]) for name in (good, bad)]
        if numbers[0] >= numbers[1]:
            raise UsageError(f"--good {good} must be older than --bad {bad}")
        listed = _pip("index", "versions", self._package).partition("Available versions:")[2]
        self._releases = sorted({Version(Version(each).public) for each in listed.splitlines()[0].split(",")})
        if unknown := [number for number in numbers if number not in self._releases]:
            raise UsageError(f"pip finds no {self._package} {unknown[0]}. A release of torch is written torch==2.12.0")
        self.good, self.bad = (str(self._releases[self._releases.index(number)]) for number in numbers)

    def between(self, goods: Collection[str], bad: str) -> list[str]:
        left = [str(each) for each in self._releases if max(map(Version, goods)) < each < Version(bad)]
        return sorted(left, key=lambda point: abs(left.index(point) - (len(left) - 1) / 2))

    def install(self, point: str) -> Path:
        return install_release(self._package, point, self._folder)

    def describe(self, point: str) -> str:
        return f"{self._package} {point}"


class Commits:
    """A checkout's commits. Each in turn is unpacked into `folder`."""

    noun = "commit"

    def __init__(self, good: str, bad: str, checkout: Path, folder: Path) -> None:
        self._checkout, self._folder = checkout, folder.absolute()
        self.good, self.bad = (commit_named(checkout, name) for name in (good, bad))
        if self.good == self.bad or git(checkout, "rev-list", "-1", self.good, "--not", self.bad):
            raise UsageError(f"--good {good} must be an ancestor of --bad {bad}{_if_shallow(checkout)}")

    def between(self, goods: Collection[str], bad: str) -> list[str]:
        lines = git(self._checkout, "rev-list", "--bisect-all", bad, "--not", *goods).splitlines()
        return [commit for commit in (line.split()[0] for line in lines) if commit != bad]

    def install(self, point: str) -> Path:
        return unpack_commit(self._checkout, point, self._folder)

    def describe(self, point: str) -> str:
        return git(self._checkout, "log", "-1", "--no-show-signature", "--format=%H %s", point).strip()


def install_release(package: str, release: str, folder: Path) -> Path:
    """Returns the folder to import it from, which also has the dependencies that the environment lacks."""
    if (target := folder / f"{package}-{release}").exists():
        return target
    # transformers imports `kernels` wherever that is installed, so it must be a release that fits.
    extra = "[kernels]" if package == "transformers" else ""
    plan = _pip("install", "--quiet", "--dry-run", "--report=-", f"{package}{extra}=={release}")
    needs = {each["metadata"]["name"]: each["metadata"]["version"] for each in json.loads(plan)["install"]}
    # Asked for by name, since a later run may meet an environment that no longer has it.
    pins = [f"{name}=={version}" for name, version in ({package: release} | needs).items()]
    with writing(target):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            _pip("install", "--quiet", "--no-deps", "--no-compile", f"--target={scratch}/new", *pins)
            Path(scratch, "new").rename(target)
    return target


def unpack_commit(checkout: Path, commit: str, folder: Path) -> Path:
    """Returns the folder to import it from. The checkout's files, HEAD and index stay."""
    if folder.exists():
        shutil.rmtree(folder)  # bytecode is told from its source by whole seconds only
    (files := folder / "files").mkdir(parents=True)
    settings = ["-c", "core.splitIndex=false", "-c", "core.fsmonitor=false", f"--work-tree={files}"]
    unpack = ["read-tree", "--reset", "-u", "--no-sparse-checkout", "--no-recurse-submodules", commit]
    git(checkout, *settings, *unpack, index=folder / "index")
    if not (files / PACKAGE / "__init__.py").is_file():  # or the installed one would be checked
        raise HarnessError(f"it has no {PACKAGE}")
    return files / PACKAGE.parent


def _release_number(text: str) -> Version:
    try:
        return Version(Version(text).public)
    except InvalidVersion:
        raise UsageError(f"{text!r} is no release number. For commits, name the checkout with --tree") from None


def commit_named(checkout: Path, name: str) -> str:
    if not (checkout / ".git").exists():
        raise UsageError(f"{checkout}: not the root of a git repository")
    try:
        return git(checkout, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").strip()
    except HarnessError:
        raise UsageError(f"{checkout}: has no commit {name!r}{_if_shallow(checkout)}") from None


def _if_shallow(checkout: Path) -> str:
    if git(checkout, "rev-parse", "--is-shallow-repository").strip() == "true":
        return ". This clone is shallow: `git fetch --unshallow` gets its history"
    return ""


def _pip(*arguments: str) -> str:
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments]
    ended = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if ended.returncode:
        last_line = ended.stderr.strip().rpartition("\n")[2]
        raise HarnessError(f"pip failed: {last_line}")
    return ended.stdout
