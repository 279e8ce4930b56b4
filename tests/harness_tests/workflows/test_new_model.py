"""A new model takes two commands: `check` names the override that it needs, and `tag` keeps that."""

import re
import shlex
from pathlib import Path

import pytest
from transformers.models import helium

from compilezoo.cli import main
from compilezoo.registry.loading import load_registry
from compilezoo.results.record import RunRecord

pytestmark = pytest.mark.usefixtures("reference_versions")


def copy_of_helium(folder):
    """One module, with no trace of where it came from."""
    sources = (
        Path(helium.__file__).with_name(f"{kind}_helium.py").read_text() for kind in ("configuration", "modeling")
    )
    text = re.sub(r"from \.configuration_helium .*|@auto_docstring.*", "", "\n".join(sources))
    text = text.replace("from ...", "from transformers.").replace("Helium", "Neon").replace("helium", "neon")
    (folder / "neon.py").write_text(text)


def test_check_names_the_key_that_a_copy_needs_and_tries_it_without_writing(cli, tmp_path, monkeypatch):
    copy_of_helium(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    check = ("check", "neon:NeonForCausalLM", "--backend=none")
    code, output = cli(*check)
    assert (code, "HeliumForCausalLM" in output) == (3, True), output
    advice = shlex.split(re.search("--config .*", output)[0])
    assert advice == ["--config", "head_dim=8"]
    assert cli(*check, *advice)[0] == 0
    assert [path.name for path in (tmp_path / "registry").iterdir()] == ["broken.toml"]


@pytest.mark.usefixtures("on_shared_server")
def test_a_run_with_another_config_is_reproduced_with_it_and_never_recorded(cli, tmp_path):
    code, output = cli("check", "helium", "--backend=none", "--config=head_dim=4", "--json=run.json")
    assert (code, "--config head_dim=4" in output) == (3, True), output
    assert cli("check", "helium", "--backend=none", "--config=hidden_act=relu", "--json=run.json")[0] == 0
    assert RunRecord.read(tmp_path / "run.json").results[0].options.config == ["hidden_act=relu"]
    code, output = cli("tag", "helium", "--from=run.json", "--reason=Planted.")
    assert (code, "a run with --config" in output) == (2, True), output


@pytest.mark.usefixtures("on_shared_server")
def test_tag_creates_its_registry_folder(tmp_path):
    folder = tmp_path / "new" / "registry"
    with pytest.raises(SystemExit) as ended:
        main(["tag", "LEDForConditionalGeneration", "--backend=none", "--reason=Planted.", f"--registry={folder}"])
    assert (ended.value.code, load_registry(folder).entry("LEDForConditionalGeneration").reason) == (0, "Planted.")
