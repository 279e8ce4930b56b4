"""`compilezoo fix` on the real transformers, and on code that differs from it."""

import shutil
from pathlib import Path

import pytest

from checkouts import linked_checkout
from compilezoo.registry.loading import BUNDLED
from pytest_process import run_command

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("reference_versions")]

CAUSE = "rwkv_mixes_rows"


def test_the_offered_command_gives_a_transformers_on_which_the_regression_test_passes(cli, tmp_path):
    offered = next(line for line in cli("show", "rwkv", "--all")[1].splitlines() if f"compilezoo fix {CAUSE}" in line)
    code, output = cli(*offered.partition("compilezoo ")[2].split())
    assert (code, "checked first" in output) == (0, False)
    shutil.copy(BUNDLED / "_fixes" / f"{CAUSE}.py", "regression.py")
    places = {"cwd": tmp_path, "PYTHONPATH": output.rpartition("PYTHONPATH=")[2].strip()}
    code, output = run_command("unittest", "discover", "--pattern=regression.py", **places)
    assert (code, "Ran 1 test" in output) == (0, True), output


@pytest.mark.parametrize(
    ("old", "new", "code", "said"),
    [
        ("import math", "import math  # another release", 0, "checked first"),
        (
            "shifted = state[1][:, :, self.layer_id]",
            "shifted = state[1][:, :, self.layer_id].flip(0)",
            1,
            "for transformers 5.27.1",
        ),
    ],
    ids=["it mends", "it applies and does not mend"],
)
def test_on_other_code_the_cheapest_case_decides(cli, old, new, code, said):
    path = linked_checkout(Path("tree").absolute()) / "src/transformers/models/rwkv/modeling_rwkv.py"
    source = path.read_text()
    assert old in source
    path.unlink()
    path.write_text(source.replace(old, new))
    found, output = cli("fix", CAUSE, "--tree=tree")
    assert (found, said in output, "+++" in output) == (code, True, code == 0), output


def test_a_fix_that_would_break_an_older_release_is_refused(cli, tmp_path):
    install = ["install", "--no-deps", "--target=tree/src", "transformers==5.22.2"]
    assert run_command("pip", *install, cwd=tmp_path)[0] == 0
    Path("registry/_fixes").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("harmful") / "recording_cache_skips_mask.toml", "registry/_fixes")
    before = Path("tree/src/transformers/masking_utils.py").read_text()
    code, output = cli("fix", "recording_cache_skips_mask", "--tree=tree", "--write", "--registry=registry")
    assert (code, "Undefined name" in output) == (1, True), output
    assert Path("tree/src/transformers/masking_utils.py").read_text() == before
