"""`compilezoo sync`."""

import shutil
from pathlib import Path

import pytest

from compilezoo.registry.editing import RegistryEdit
from compilezoo.registry.loading import load_registry
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Skip
from compilezoo.workflows.sync import apply_upgrade
from helpers import TRUE, broken_entry, false, write_registry
from one_server import share_server
from records import BREAK, MISMATCH, UNBUILT, WHOLE_ZOO, record, result

OLD = '[reference]  # a comment\ntransformers = "5.0.0"\ntorch = "2.0.0"\n'
BREAKS = false("graph_break", "dynamo")
IN_BEAM = """known_failures = [
    { scenario = ["beam", "sample"], reason = "Why.", failure = { kind = "graph_break", stage = "dynamo" } },
]"""


@pytest.fixture
def upgrade(tmp_path):
    """Applies results to a registry that stands alone, with one file for each of `entries`."""

    def apply(results, discovered=None, **entries):
        write_registry(tmp_path, OLD, "_registry.toml")
        for name, lines in entries.items():
            write_registry(tmp_path, f'[{name}]\nkind = "decoder-only"\n{lines}\n', f"{name.lower()}.toml")
        edit = RegistryEdit(load_registry(tmp_path, base=tmp_path))
        found = apply_upgrade(edit, record(*results), discovered)
        edit.write()
        return found, load_registry(tmp_path, base=tmp_path)

    return apply


def flags(registry):
    return {name: listing.entry.supports_static_cache for name, listing in registry.listings.items()}


def test_good_news_is_written_and_no_failure_is(upgrade, tmp_path):
    results = [
        *(result("New"), result("Healed"), result("Measurable"), result("Same", BREAK, upstream_flag=True)),
        *(result("NewAndBroken", BREAK), result("Regressed", BREAK), result("Differs", MISMATCH)),
    ]
    entries = {"Gone": TRUE, "Healed": BREAKS, "Measurable": 'reason = "Not yet."', "Regressed": TRUE}
    entries |= {"Same": f"{BREAKS}\nupstream_flag = false", "Differs": BREAKS}
    found, registry = upgrade(results, [each.architecture for each in results], **entries)
    assert flags(registry) == {
        **{"New": True, "Healed": True, "Measurable": True},
        **{"Same": False, "Regressed": True, "Differs": False},
    }
    assert (found.added, found.removed, found.fixed) == (["New"], ["Gone"], ["Healed", "Measurable"])
    assert [item.result.name for item in found.open] == ["NewAndBroken", "Regressed", "Differs"]
    assert (registry.entry("Same").upstream_flag, str(registry.entry("Differs").failure)) == (True, str(BREAK.pin))
    assert not (tmp_path / "gone.toml").exists()
    assert (tmp_path / "_registry.toml").read_text() == OLD.replace("5.0.0", "5.27.1").replace("2.0.0", "2.13.0")


@pytest.mark.parametrize(
    "results",
    [
        [result("Toy", backend="aot_eager")],
        [result("Toy", device="cuda")],
        [result("Toy", outcome="flaky")],
        [result("Toy"), result("Toy", BREAK, seed=1)],
        [result("Toy", UNBUILT)],
    ],
)
@pytest.mark.parametrize("entries", [{"Toy": BREAKS}, {}], ids=["listed", "new"])
def test_weak_evidence_sets_no_flag_and_is_not_dropped_silently(upgrade, results, entries):
    found, registry = upgrade(results, ["Toy"], **entries)
    assert flags(registry) == dict.fromkeys(entries, False)
    assert found.open or found.unmeasured


def test_known_failure_is_withdrawn_only_for_what_ran(upgrade):
    found, registry = upgrade([result("Toy"), result("Toy", scenario="beam")], ["Toy"], Toy=f"{TRUE}\n{IN_BEAM}")
    assert (found.fixed, [row.scenario for row in registry.rows("Toy")]) == (["Toy (beam)"], ["sample"])


def test_class_that_a_record_only_lacks_stays_and_so_do_the_reference_versions(upgrade):
    absent = result("Gone", outcome="not_run", skip=Skip(kind="no_such_class", reason="Gone."))
    found, registry = upgrade([result("A"), absent], A=TRUE, B=TRUE, Gone=TRUE)
    assert (list(registry.listings), found.unmeasured, registry.reference_versions.torch) == (
        ["A", "B"],
        ["B"],
        "2.0.0",
    )


def test_an_older_release_removes_no_entry_and_leaves_the_reference_versions(tmp_path):
    write_registry(tmp_path, OLD, "_registry.toml")
    write_registry(tmp_path, "".join(f'[{name}]\nkind = "decoder-only"\n{TRUE}\n' for name in ("Old", "Newer")))
    edit = RegistryEdit(load_registry(tmp_path, base=tmp_path))
    found = apply_upgrade(edit, record(result("Old"), transformers="4.57.0"), discovered=["Old"])
    assert (found.newer, found.removed, found.exit_code) == (["Newer"], [], 0)
    assert (list(edit.registry.listings), edit.registry.reference_versions.transformers) == (["Newer", "Old"], "5.0.0")


def test_entry_whose_overrides_are_in_use_stays(upgrade):
    like = TRUE + '\nconfig.text_config = {{ like = "{}" }}'
    found, registry = upgrade([result("A")], ["A"], A=like.format("B"), B=like.format("C"), C=TRUE, D=like.format("C"))
    assert (list(registry.listings), found.needed) == (["A", "B", "C"], ["B (by A)", "C (by B)"])


def test_preview_writes_nothing_and_its_commands_lead_to_green(cli, zoo, monkeypatch, bundled, reference_versions):
    share_server(monkeypatch, zoo)
    shutil.copy(WHOLE_ZOO, "run.json")
    write_registry(Path("registry"), OLD, "_registry.toml")
    stale = {"GPT2LMHeadModel": BREAKS, "RwkvForCausalLM": TRUE, "GoneForCausalLM": TRUE}
    before = "".join(f'[{name}]\nkind = "decoder-only"\n{lines}\n' for name, lines in stale.items())

    code, preview = cli("sync", "--from=run.json", entries=before)
    assert (code, Path("registry/broken.toml").read_text()) == (1, before)
    assert "-[GoneForCausalLM]" in preview
    paths = f"--registry {Path('registry').absolute()} --from {Path('run.json').absolute()}"
    assert f"compilezoo tag RwkvForCausalLM --backend inductor --seed 0 {paths}" in preview

    assert cli("sync", "--from=run.json", "--write")[0] == 1
    registry = load_registry(Path("registry"))
    assert [flags(registry).get(name) for name in stale] == [True, True, None]
    assert registry.reference_versions == bundled.reference_versions
    assert cli("tag", "RwkvForCausalLM", "--from=run.json", "--cause=cache_implementation_ignored")[0] == 0
    code, output = cli("sync", "--from=run.json")
    assert (code, "needs no change" in output) == (0, True)


def test_measuring_keeps_a_record_and_adds_only_what_it_lacks(cli, zoo, monkeypatch):
    share_server(monkeypatch, zoo)
    entries = broken_entry("Raises") + broken_entry("RaisesEvenEagerly")
    assert cli("sync", "RaisesEvenEagerly", "--json=a.json", "--write", entries=entries)[0] == 3
    code, output = cli("sync", "Raises", "RaisesEvenEagerly", "--from=a.json", "--measure", "--json=b.json", "--write")
    assert (code, "Measuring 1 case," in output, Path("registry/broken.toml").read_text()) == (1, True, entries)
    assert [each.outcome for each in RunRecord.read(Path("b.json")).results] == ["fail", "error"]
