"""The manual's table of generate()'s options is whole, and true."""

import re
from collections import defaultdict
from pathlib import Path

import pytest
from transformers import GenerationConfig, GenerationMixin, LlamaForCausalLM

from compilezoo.engine.measuring import measure
from compilezoo.protocol.requests import Compilation
from compilezoo.registry.loading import load_registry
from compilezoo.results.result import Case
from compilezoo.scenarios.preparing import prepare
from compilezoo.specimens.build import build_specimen

pytestmark = pytest.mark.usefixtures("reference_versions")

_SECTION = (Path(__file__).parents[3] / "docs/checks.md").read_text().split("### Options")[1].split("###")[0]
FIELDS = defaultdict(list)  # by the scenario that checks them, or ""
for _fields, _scenario in re.findall(r"^\| (`.*?) \|(?: `(\w+)`)? \|", _SECTION, re.MULTILINE):
    FIELDS[_scenario] += re.findall(r"`(\w+)`", _fields)


def test_every_field_stands_in_the_table_once():
    public = [name for name in vars(GenerationConfig()) if not name.startswith("_")]
    assert sorted(name for names in FIELDS.values() for name in names) == sorted(public)


@pytest.mark.parametrize("name", [name for name in FIELDS if name])
def test_the_named_scenario_passes_the_fields_to_generate(name, monkeypatch):
    passed, generate = set(), GenerationMixin.generate

    def noting(model, **arguments):
        passed.update(arguments)
        return generate(model, **arguments)

    monkeypatch.setattr(GenerationMixin, "generate", noting)
    specimen = build_specimen(LlamaForCausalLM, load_registry().recipe("LlamaForCausalLM"))
    compilation = Compilation("eager") if name == "forward" else None
    measure(*prepare(specimen, Case(architecture="LlamaForCausalLM", scenario=name), compilation))
    assert passed >= set(FIELDS[name])
