"""Named variants of a tiny config, and overrides that start from another entry's."""

import pytest

from compilezoo.errors import UsageError
from compilezoo.registry.loading import load_registry
from compilezoo.registry.schema import Entry
from compilezoo.runner.plan import Selection, plan_cases
from helpers import TRUE, write_registry

ENTRY = f"""[WrongWhenSliding]
kind = "decoder-only"
{TRUE}
module = "broken_models"
config = {{ sliding_window = "<none>", num_hidden_layers = 1 }}
variants.sliding.config = {{ sliding_window = 8 }}
"""


def toy(name, lines):
    return f'[{name}]\nkind = "decoder-only"\n{TRUE}\n{lines}\n'


def test_extra_variants_run_in_the_nightly_tier_only(zoo, tmp_path):
    zoo.registry = load_registry(write_registry(tmp_path, ENTRY))
    names = {tier: plan_cases(zoo, Selection(["WrongWhenSliding"], "cpu", tier=tier)) for tier in ("commit", "nightly")}
    assert [case.name for case in names["commit"]] == ["WrongWhenSliding"]
    assert [case.name for case in names["nightly"]] == ["WrongWhenSliding", "WrongWhenSliding.sliding"]
    with pytest.raises(UsageError, match="there are: default, sliding"):
        plan_cases(zoo, Selection(["WrongWhenSliding"], "cpu", variant="slide"))


@pytest.mark.slow
def test_check_runs_every_variant_and_tag_scopes_the_failure_to_its_own(cli, tmp_path):
    code, output = cli("check", "WrongWhenSliding", "--backend=none", entries=ENTRY)
    assert code == 1
    assert "1 pass, 0 flaky, 1 fail" in output
    assert "compilezoo tag WrongWhenSliding --backend none --seed 0 --variant sliding" in output

    assert cli("tag", "WrongWhenSliding", "--backend=none", "--variant=sliding", "--reason=Planted.")[0] == 0
    registry = load_registry(tmp_path / "registry")
    assert registry.entry("WrongWhenSliding").supports_static_cache
    assert {row.variant for row in registry.rows("WrongWhenSliding")} == {"sliding"}
    assert cli("repeat", "WrongWhenSliding", "--backend=none", "--variant=all", "--seeds=1")[0] == 0


def test_like_and_a_variant_are_merged_table_by_table(tmp_path):
    entries = toy("Text", "config = { a = 1, rope = { b = 2, c = 3 } }")
    entries += toy("Whole", 'config.text = { like = "Text", rope = { c = 4 } }\nvariants.other.config.text = { a = 5 }')
    registry = load_registry(write_registry(tmp_path, entries))
    assert registry.resolved("Whole").config == {"text": {"a": 1, "rope": {"b": 2, "c": 4}}}
    assert registry.resolved("Whole", "other").config == {"text": {"a": 5, "rope": {"b": 2, "c": 4}}}
    assert registry.without_overrides().resolved("Whole").config == {}


def test_entries_stay_valid_without_their_overrides(bundled):
    for listing in bundled.without_overrides().listings.values():
        assert not Entry.model_validate_json(listing.entry.model_dump_json()).variants


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('config = { like = "LamaForCausalLM" }', "Did you mean 'LlamaForCausalLM'"),
        ("config = { like = 3 }", "3 has no entry"),
        ('config.text = { like = "Toy" }', "refer back to themselves"),
        ("variants.default.config = {}", "is the entry itself"),
        ('inputs = ["pixel"]', "inputs.0"),
        ("adapter = { decoder = [] }", "Did you mean 'decoders'"),
        (
            'known_failures = [{ variant = "x", reason = "Why.", failure = { kind = "crash", stage = "aot" } }]',
            "unknown variant 'x'",
        ),
    ],
)
def test_bad_entry_names_its_file_and_cause(tmp_path, lines, message):
    with pytest.raises(UsageError, match=rf"broken\.toml: Toy.*{message}"):
        load_registry(write_registry(tmp_path, toy("Toy", lines)))
