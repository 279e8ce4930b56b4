"""Files as people save them, files that are too large, and folders that are shut."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from compilezoo.errors import UsageError
from compilezoo.files import require_writable, write_atomically
from compilezoo.protocol.config_file import read_config
from compilezoo.reading import MAX_FILE_MB, read_text, read_toml
from compilezoo.registry.loading import configured_overlay, load_registry
from compilezoo.results.record import RunRecord
from helpers import write_registry

ENTRY = """[Toy]
kind = "decoder-only"
supports_static_cache = false
cause = "draft_model"
failure = { kind = "mismatch", stage = "aot" }
config = { like = "ZambaForCausalLM", hidden_act = "relu" }
"""


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("\ufeff" + ENTRY.replace("\n", " \r\n"), "toy.toml"),
        (ENTRY.replace('= "', '= " ').replace('"\n', '\u00a0"\n'), "toy.toml"),
        (ENTRY.replace("draft_model", "Draft_Model").replace("Zamba", "zamba").replace("aot", "AOT"), "toy.toml"),
        (ENTRY, "toy.TOML"),
    ],
    ids=["bom and crlf", "spaces", "case", "extension"],
)
def test_an_entry_as_people_save_it_reads_the_same(tmp_path, text, name):
    clean = load_registry(write_registry(tmp_path / "clean", ENTRY, "toy.toml")).resolved("Toy")
    assert load_registry(write_registry(tmp_path / "saved", text, name)).resolved("Toy") == clean
    assert (clean.cause, clean.config["num_hidden_layers"]) == ("draft_model", 3)


@pytest.mark.parametrize("read", [read_toml, read_config, RunRecord.read])
def test_a_file_past_the_limit_is_refused(tmp_path, read):
    with (path := tmp_path / "large").open("wb") as stream:
        stream.truncate(MAX_FILE_MB * 10**6 + 1)
    with pytest.raises(UsageError, match="large: too large: the limit for a file is 100 MB"):
        read(path)


def test_a_file_the_size_of_a_nightly_record_is_read_whole(tmp_path):
    (path := tmp_path / "run.json").write_text("x" * 30_000_000)
    assert len(read_text(path)) == 30_000_000


def test_endless_nesting_is_bad_input(tmp_path):
    with pytest.raises(UsageError, match="not valid TOML"):
        load_registry(write_registry(tmp_path / "registry", "a = " + "[" * 5000))


@contextmanager
def shut_folder(mode):
    """Holds one file. Root, whom modes do not bind, is an ordinary user meanwhile."""
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("toy.toml").write_text(ENTRY)
        folder.chmod(mode)
        os.seteuid(user or 65534)
        try:
            yield folder
        finally:
            os.seteuid(user)
            folder.chmod(0o700)
        assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("toy.toml", ENTRY)]


@pytest.mark.parametrize("mode", [0o555, 0o000], ids=oct)
@pytest.mark.parametrize("write", [require_writable, lambda path: write_atomically(path, "new")])
def test_a_read_only_folder_is_refused_and_left_whole(mode, write):
    with shut_folder(mode) as folder, pytest.raises(UsageError, match=r"toy\.toml: cannot write"):
        write(folder / "toy.toml")


def test_an_unreadable_registry_is_not_taken_for_an_empty_one():
    with shut_folder(0o111) as folder, pytest.raises(UsageError, match="cannot read: Permission denied"):
        load_registry(base=folder)


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (read_toml, "[a" + ".b" * 400 + "]", "nested too deeply"),
        (read_config, '{"model_type": "llama", "a": ' + "[" * 400 + "]" * 400 + "}", "nested too deeply"),
        (RunRecord.read, "[" * 100_000, "not valid JSON"),
        (read_config, '{"model_type": "\\ud800"}', "half of a character"),
        (RunRecord.read, '{"complete": "\\udfff"}', "half of a character"),
    ],
    ids=["deep toml", "deep config", "endless record", "surrogate in a config", "surrogate in a record"],
)
def test_a_file_that_parses_badly_is_named(tmp_path, read, text, cause):
    (path := tmp_path / "odd").write_text(text)
    with pytest.raises(UsageError, match=f"odd: .*{cause}"):
        read(path)


@pytest.mark.parametrize(("text", "key"), [("tool = 1", "tool"), ("tool.compilezoo = []", "tool.compilezoo")])
def test_a_pyproject_with_a_value_for_a_table_is_named(tmp_path, text, key):
    with pytest.raises(UsageError, match=f"pyproject.toml: {key}: must be a table"):
        configured_overlay(write_registry(tmp_path, text, "pyproject.toml"))


def test_a_mistyped_cause_is_named_wherever_it_stands(tmp_path):
    with pytest.raises(UsageError, match="Did you mean 'draft_model'"):
        load_registry(
            write_registry(tmp_path, ENTRY + 'not_applicable = [{ scenario = "beam", cause = "draft_modl" }]')
        )
