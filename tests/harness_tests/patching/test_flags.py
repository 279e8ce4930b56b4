"""`compilezoo flags`."""

import runpy
from pathlib import Path

import pytest

from checkouts import linked_checkout, toy_checkout
from compilezoo.errors import HarnessError
from compilezoo.patching.tree import Tree
from compilezoo.registry.loading import load_registry
from compilezoo.workflows.flags import confirm_by_import, correct_flags
from helpers import TRUE, false, write_registry

SOURCE = """
class Denies:
    _can_compile_fullgraph = False


class Claims:
    _can_compile_fullgraph = True


class Passes(Denies):
    '''A docstring.'''


class Sibling(Denies): ...


class Heir(Passes):
    def forward(self):
        pass


class Fails(Claims): ...


class Driver(Denies):
    def generate(self):
        return Fails()


class Uncaptured(Denies): ...


class BadVariant(Denies): ...


class BadBeams(Claims): ...
"""
KNOWN = TRUE + '\nknown_failures = [{{ {}, reason = "Why.", failure = {{ kind = "mismatch", stage = "dynamo" }} }}]'
ENTRIES = {
    "Passes": TRUE,
    "Driver": TRUE,
    "Fails": false("mismatch", "static_cache").replace("Planted.", "Its mask\\nis narrow. More words."),
    "Uncaptured": KNOWN.format('scenario = "capture"'),
    "BadVariant": KNOWN.format('variant = "other"') + "\nvariants.other.config = {}",
    "BadBeams": KNOWN.format('scenario = "beam"'),
}
FILES = ("models/toy/modeling_toy.py", "models/toy/modular_toy.py")


def imported_flags(path):
    return {name: cls._can_compile_fullgraph for name, cls in runpy.run_path(path).items() if isinstance(cls, type)}


def test_only_the_measured_classes_change_and_each_false_has_its_reason(tmp_path):
    entries = "".join(f'[{name}]\nkind = "decoder-only"\n{lines}\n' for name, lines in ENTRIES.items())
    registry = load_registry(write_registry(tmp_path / "registry", entries))
    tree = Tree.checkout(toy_checkout(tmp_path, dict.fromkeys(FILES, SOURCE)))
    before = imported_flags(tree.package / FILES[0])
    correction = correct_flags(tree, registry)
    tree.write()
    for path in (tree.package / file for file in FILES):
        assert imported_flags(path) == before | {"Passes": True, "Fails": False}
        assert "_can_compile_fullgraph = False  # Its mask is narrow\n" in path.read_text()
    assert correction.left == {
        "Driver": "it drives Fails, which fails",
        "Uncaptured": "it fails `capture`",
        "BadVariant": "it fails as the variant other",
    }
    correct_flags(again := Tree.checkout(tmp_path), registry)
    assert again.changed() == {}


@pytest.mark.slow
@pytest.mark.usefixtures("reference_versions")
def test_import_confirms_the_flag_and_can_refute_it(bundled):
    tree, registry = Tree.installed(), bundled.without_overrides()
    for name in registry.listings.keys() - {"GPT2LMHeadModel", "Llama4ForCausalLM"}:
        del registry.listings[name]
    correction = correct_flags(tree, registry)
    assert correction.lowered == ["Llama4ForCausalLM"]
    confirm_by_import(tree, correction)
    tree["models/llama4/modeling_llama4.py"] += "Llama4ForCausalLM._can_compile_fullgraph = True\n"
    with pytest.raises(HarnessError, match="Llama4ForCausalLM would not have the intended flag"):
        confirm_by_import(tree, correction)


@pytest.mark.slow
@pytest.mark.usefixtures("reference_versions")
def test_the_reference_release_is_corrected(cli):
    code, output = cli("flags", "--tree", str(linked_checkout(Path("tree"))))
    assert (code, "13 now False" in output) == (0, True), output
    assert "JetMoeForCausalLM: left as it is: it fails `capture`" in output
