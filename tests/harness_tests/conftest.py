import os
import shutil
from importlib.metadata import version

import pytest
from hypothesis import HealthCheck, settings

from compilezoo.cli import main
from compilezoo.registry.loading import load_registry
from compilezoo.results.result import Case
from compilezoo.runner.cases import run_case
from compilezoo.runner.reuse import ResultCache
from compilezoo.runner.run import Run, RunSettings
from compilezoo.runner.store import DEFAULT_FOLDER, Store
from helpers import TRUE, broken_entry, write_registry
from one_server import share_server
from pytest_process import runner_in_process, starter

# Tiny models gain nothing from threads, which spin against those of the other workers.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def bundled():
    return load_registry()


@pytest.fixture(scope="session")
def reference_versions(bundled):
    if not bundled.has_reference_versions(version("transformers"), version("torch")):
        pytest.skip("holds on the reference versions")


@pytest.fixture(scope="session", autouse=True)
def _scratch_root(tmp_path_factory):
    os.environ["BROKEN_MODELS_SCRATCH"] = str(folder := tmp_path_factory.mktemp("scratch"))
    return folder


@pytest.fixture
def scratch(_scratch_root):
    """Where the broken models leave their marks."""
    shutil.rmtree(_scratch_root)
    _scratch_root.mkdir()
    return _scratch_root


@pytest.fixture(scope="session")
def _shared_zoo(bundled, _scratch_root):
    with Run(bundled) as zoo:
        yield zoo


@pytest.fixture
def zoo(_shared_zoo, bundled):
    """One fork server serves every test."""
    return Run(bundled, RunSettings(retries=0), _shared_zoo.servers)


@pytest.fixture
def on_shared_server(zoo, monkeypatch):
    share_server(monkeypatch, zoo)


@pytest.fixture(scope="session")
def warm_store(_shared_zoo, tmp_path_factory):
    """Makes a store without results. It shares the survey and the outlines, which go by content and take seconds."""
    shared = tmp_path_factory.mktemp("store")
    ResultCache(_shared_zoo, Store(shared))
    (shared / "outline").mkdir(exist_ok=True)

    def make(folder):
        folder.mkdir()
        for kind in ("survey", "outline"):
            (folder / kind).symlink_to(shared / kind)
        return Store(folder)

    return make


@pytest.fixture
def suite_folder(tmp_path, scratch, warm_store):
    warm_store(tmp_path / DEFAULT_FOLDER)
    return tmp_path


@pytest.fixture
def start(suite_folder):
    """Starts pytest on the zoo's suite, in a process of its own."""
    return starter(suite_folder)


@pytest.fixture
def run_suite(suite_folder, zoo, capsys):
    """Like `finish(start(...))`, but in this process and on the shared server."""
    return runner_in_process(suite_folder, zoo, capsys)


@pytest.fixture
def run_broken(zoo, tmp_path, scratch):
    def run(name, backend="eager", flag=TRUE):
        zoo.registry = load_registry(write_registry(tmp_path / "registry", broken_entry(name, flag)))
        return run_case(zoo, Case(architecture=name, backend=backend))

    return run


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch, scratch):
    """Runs a command with an overlay, so that no test can edit the bundled registry."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, entries=None):
        if entries or not (tmp_path / "registry").exists():
            write_registry(tmp_path / "registry", entries or "")
        with pytest.raises(SystemExit) as ended:
            main([*arguments, "--registry", "registry"])
        return ended.value.code, "".join(capsys.readouterr())

    return run
