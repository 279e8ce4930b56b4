"""The package as pip installs it, used outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from pages import ROOT, code_blocks, commands

pytestmark = pytest.mark.slow  # pip downloads the build backend


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "PYTEST"))}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def succeed(*command, cwd):
    code, output = run(*command, cwd=cwd)
    assert code == 0, output
    return output


@pytest.fixture(params=["wheel", "git"])
def installed(request, tmp_path):
    """The commands' folder, in an environment that sees this one's packages but not its editable install."""
    source, home = tmp_path / "source", tmp_path / "environment"
    for name in ("harness", "model_registry"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if request.param == "wheel":
        succeed(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ".", cwd=source)
        (requirement,) = tmp_path.glob("compilezoo-*.whl")
    else:
        git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        for step in (["init"], ["add", "."], ["commit", "--message=All"]):
            succeed(*git, *step, cwd=source)
        requirement = f"git+{source.as_uri()}"
    venv.create(home)
    succeed(*pip, "--python", home / "bin" / "python", "install", "--no-deps", requirement, cwd=tmp_path)
    shutil.rmtree(source)
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))  # whose own .pth files are not read
    return home / "bin"


def test_the_commands_work_outside_the_checkout(installed, tmp_path, bundled):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "conftest.py").write_text("raise SystemExit('not for the suite')")
    (elsewhere / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    command = installed / "compilezoo"

    steps = commands(code_blocks("running.md", "sh")[0])
    listed, checked, suite = (succeed(command, *step[1:], cwd=elsewhere) for step in steps)
    assert len(listed.splitlines()) == len(bundled.listings) + 1
    assert "1 pass" in checked
    assert "2 passed in" in suite
    assert str(installed.parent) in succeed(command, "show", "t5", "--all", cwd=elsewhere)
    assert run(command, "run", "--zoo-backend=fast", cwd=elsewhere)[0] == 2

    (elsewhere / "test_other.py").write_text(
        "import json, sys\ndef test_other():\n    json.dump(list(sys.modules), open('modules.json', 'w'))"
    )
    succeed(installed / "python", "-m", "pytest", "--noconftest", "-c", os.devnull, "--rootdir=.", cwd=elsewhere)
    modules = set(json.loads((elsewhere / "modules.json").read_text()))
    assert (
        "compilezoo.plugin" in modules,
        modules & {"torch", "transformers", "compilezoo.pytest_plugin.session"},
    ) == (True, set())
    assert list(Path(installed.parent).glob("lib/*/site-packages/compilezoo/py.typed"))
