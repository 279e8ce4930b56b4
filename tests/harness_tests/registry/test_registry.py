import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compilezoo.errors import UsageError
from compilezoo.registry.editing import RegistryEdit, set_keys
from compilezoo.registry.loading import configured_overlay, load_registry
from compilezoo.registry.schema import Entry, Explained
from compilezoo.results.result import Environment, Failure, Result
from helpers import TRUE, edit_entry, false, record_failure, record_pass, write_registry
from pages import code_blocks

HEAD = '[Toy]\nkind = "decoder-only"\n'
PIN = 'failure = { kind = "mismatch", stage = "aot" }'
REFERENCE = '[reference]\ntransformers = "5.27.1"\ntorch = "2.13.0"\n'
ENVIRONMENT = Environment(python="3.11", torch="2.13.0", transformers="5.27.1")


def load_alone(folder, text):
    write_registry(folder, REFERENCE, "_registry.toml")
    return reload(write_registry(folder, text, "toy.toml"))


def reload(folder):
    return load_registry(folder, base=folder)


def measured(outcome, architecture="Toy", **fields):
    failure = Failure(kind="mismatch", stage="aot", message="") if outcome == "fail" else None
    facts = {"model_type": "toy", "kind": "decoder-only", "expected": False}
    return Result(architecture=architecture, outcome=outcome, failure=failure, **facts | fields)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (f"{HEAD}supports_static_cache = false\n{PIN}", "Toy: supports_static_cache = false needs a `reason`"),
        (f'{HEAD}supports_static_cache = false\nreason = "  "\n{PIN}', "Toy.reason: "),
        (f'{HEAD}supports_static_cache = false\nreason = "Why."', "needs the `failure`"),
        (f"{HEAD}suports_static_cache = true", "unknown key 'suports_static_cache'. Did you mean 'supports_static_c"),
        (HEAD + false("mismatch", "aot").replace("stage", "stag"), "Toy.failure: unknown key 'stag'. Did you mean"),
        (HEAD + false("mismach", "aot"), "Toy.failure.kind: Input should be 'mismatch'"),
        (HEAD + false("exception", "aot"), "needs `exception`"),
        (f'{HEAD}supports_static_cache = "no"', "Toy.supports_static_cache: Input should be a valid boolean"),
        (f"{HEAD}{TRUE}\n{PIN}", "`failure` goes with supports_static_cache = false only"),
        (f'{HEAD}{TRUE}\nreason = "Stale."', "takes no `reason`"),
        (HEAD, "needs supports_static_cache"),
        (f'{HEAD}cause = "nowhere"', "cause 'nowhere' is not in _causes.toml"),
        (f"{HEAD}{TRUE}\nbudget = {{ graphs = 2 }}", "Toy.budget: needs a `reason`"),
        (f'{HEAD}{TRUE}\n[[Toy.known_failures]]\nreason = "Why."\n{PIN}\ntorch = "new"', "known_failures.0.torch: "),
        (f"{HEAD}{TRUE}\n{HEAD}{TRUE}", "not valid TOML: Cannot declare ('Toy',) twice"),
        ("Toy = 3", "Toy: must be a table"),
    ],
)
def test_bad_entry_is_refused_with_file_key_and_cause(tmp_path, text, problem):
    with pytest.raises(UsageError, match=re.escape(problem)) as raised:
        load_alone(tmp_path, text)
    assert str(raised.value).startswith(f"{tmp_path / 'toy.toml'}: ")


def test_entries_and_causes_in_the_manual_are_valid(tmp_path):
    blocks = [block for page in ("registry.md", "tiny-models.md") for block in code_blocks(page, "toml")]
    entries = [block for block in blocks if "\nkind =" in block]
    (rows,) = (block for block in blocks if "\nmeasured =" in block)
    write_registry(tmp_path / "_expected", rows, "example.toml")
    write_registry(tmp_path, f'[ExampleForCausalLM]\nkind = "decoder-only"\n{TRUE}', "example.toml")
    write_registry(tmp_path, "".join(block for block in blocks if "\nwhere =" in block), "_causes.toml")
    registry = load_alone(tmp_path, "\n".join(entries))
    assert (len(registry.listings), list(registry.cause_tables)) == (len(entries) + 1, ["example_window_bug"])
    assert [row.call for row in registry.rows("ExampleForCausalLM")] == [[2, 3]]


def test_duplicate_names_both_files(tmp_path):
    write_registry(tmp_path, HEAD + TRUE, "other.toml")
    with pytest.raises(UsageError, match=r"toy\.toml: Toy: duplicate of the entry in .*other\.toml"):
        load_alone(tmp_path, HEAD + TRUE)


def test_newer_format_is_refused(tmp_path):
    with pytest.raises(UsageError, match="reads formats up to 2, not 3"):
        load_registry(write_registry(tmp_path, "format = 3", "_registry.toml"))


def test_file_as_windows_saves_it_reads_the_same(tmp_path):
    clean = HEAD + false("mismatch", "aot")
    messy = "\ufeff" + (HEAD + false(" Mismatch", "AOT ")).replace("\n", "\r\n")
    assert load_alone(tmp_path, messy).entry("Toy") == load_alone(tmp_path, clean).entry("Toy")


@given(st.sampled_from([key for key in Entry.model_fields if len(key) > 5]), st.integers(0, 5))
def test_any_key_with_a_letter_missing_gets_its_near_match(key, position):
    with tempfile.TemporaryDirectory() as folder, pytest.raises(UsageError, match=f"Did you mean '{key}'"):
        load_alone(Path(folder), f"{HEAD}{key[:position]}{key[position + 1 :]} = 1")


COMMENTED = f"""# About the file.
[First]
kind = "decoder-only"
{TRUE}

[Toy]  # about the table
# About the kind.
kind = "decoder-only"
{TRUE}  # about the flag

# About the sizes.
[Toy.config]
head_dim = 8  # about a size

[Last]
kind = "encoder-decoder"
{TRUE}
"""


@given(st.text(min_size=1).filter(lambda text: text == text.strip()), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_any_reason_survives_tagging_and_untagging_restores_the_file(reason, newline, bom):
    original = "\ufeff" * bom + COMMENTED.replace("\n", newline)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        record_failure(load_alone(folder, original), measured("fail"), Explained(reason=reason))
        entry = reload(folder).entry("Toy")
        assert (entry.supports_static_cache, entry.reason, entry.config) == (False, reason, {"head_dim": 8})
        record_pass(reload(folder), measured("pass"), ENVIRONMENT)
        assert (folder / "toy.toml").read_bytes() == original.encode()


def test_new_keys_follow_the_flag_and_leave_comments_with_their_lines(tmp_path):
    record_failure(load_alone(tmp_path, COMMENTED), measured("fail"), Explained(reason="Why."))
    tagged = f'supports_static_cache = false  # about the flag\nreason = "Why."\n{PIN}'
    assert (tmp_path / "toy.toml").read_text() == COMMENTED.replace(f"{TRUE}  # about the flag", tagged)


def test_comment_on_a_removed_line_stays(tmp_path):
    registry = load_alone(tmp_path, f'{HEAD}supports_static_cache = false\nreason = "Why."  # keep me\n{PIN}\n')
    record_pass(registry, measured("pass"), ENVIRONMENT)
    assert (tmp_path / "toy.toml").read_text() == f"{HEAD}{TRUE}\n# keep me\n"


def test_gpu_failure_leaves_the_flag_alone(tmp_path):
    load_alone(tmp_path, COMMENTED)
    for reason in ("First.", "Second."):
        record_failure(reload(tmp_path), measured("fail", device="cuda"), Explained(reason=reason))
    rows = reload(tmp_path).rows("Toy")
    assert reload(tmp_path).entry("Toy").supports_static_cache is True
    assert [(row.device, row.reason) for row in rows] == [("cuda", "Second.")]
    record_pass(reload(tmp_path), measured("pass"), ENVIRONMENT)
    assert reload(tmp_path).rows("Toy") == rows
    record_pass(reload(tmp_path), measured("pass", device="cuda"), ENVIRONMENT)
    assert reload(tmp_path).rows("Toy") == []


def test_an_entry_that_is_copied_into_an_overlay_keeps_its_overrides_and_rows(tmp_path, bundled):
    edit = RegistryEdit(load_registry(tmp_path))
    for name, listing in bundled.listings.items():
        if listing.entry.config:
            edit.change_entry(name, "", partial(set_keys, values={"upstream_flag": False}))
    edit.write()
    tagged = load_registry(tmp_path)
    for name, listing in bundled.listings.items():
        assert tagged.entry(name).config == listing.entry.config
        assert tagged.rows(name) == bundled.rows(name)
        assert tagged.listings[name].path.parent == (tmp_path if listing.entry.config else listing.path.parent)


def test_edits_at_once_lose_nothing(tmp_path):
    registry, names = load_alone(tmp_path, COMMENTED), [f"Toy{number}" for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: record_pass(registry, measured("pass", name), ENVIRONMENT), names))
    assert set(reload(tmp_path).listings) == {"First", "Toy", "Last", *names}


def test_edit_that_breaks_the_entry_writes_nothing(tmp_path):
    registry = load_alone(tmp_path, COMMENTED)
    with pytest.raises(UsageError, match="needs a `reason`"):
        edit_entry(registry, "Toy", "toy", lambda entry: set_keys(entry, {"supports_static_cache": False}))
    assert (tmp_path / "toy.toml").read_text() == COMMENTED


def test_overlay_is_found_in_the_nearest_pyproject(tmp_path):
    write_registry(tmp_path, '[tool.compilezoo]\nregistry = "zoo"', "pyproject.toml")
    assert configured_overlay(tmp_path / "deep" / "inside") == tmp_path / "zoo"


def test_registry_cli_and_plugin_import_no_torch():
    script = (
        "import sys, compilezoo.cli, compilezoo.suite; sys.exit(bool({'torch', 'transformers'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    "layout",
    [
        'Toy = { kind = "decoder-only", supports_static_cache = true }',
        f'{HEAD}supports_static_cache = false\nreason = "Old."\n[Toy.failure]\nkind = "exception"\nstage = "aot"\n'
        'exception = "KeyError"\nfunction = "f"',
        f'{HEAD}supports_static_cache = false\nreason = "Old."\nfailure.kind = "crash"\nfailure.stage = "dynamo"',
        f'{HEAD}reason = "Not measured."\n[Other]\nkind = "decoder-only"\n{TRUE}\n[Toy.config]\nhead_dim = 8',
    ],
)
def test_tagging_works_on_other_ways_to_write_an_entry(tmp_path, layout):
    record_failure(load_alone(tmp_path, layout), measured("fail"), Explained(reason="New."))
    entry = reload(tmp_path).entry("Toy")
    assert (entry.reason, str(entry.failure)) == ("New.", "mismatch at aot")
    record_pass(reload(tmp_path), measured("pass"), ENVIRONMENT)
    assert reload(tmp_path).entry("Toy").supports_static_cache is True
