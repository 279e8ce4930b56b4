"""Runs the commands of the manual on recording results, and on reports."""

from pathlib import Path

import pytest

from compilezoo.registry.loading import load_registry
from compilezoo.results.record import Shard
from helpers import TRUE, broken_entry, false, write_registry
from one_server import share_server
from pages import steps
from records import BREAK, MISMATCH, NO_CUDA_GRAPH, result, save

LLAMA = "LlamaForCausalLM"
STAND_INS = {"ExampleForCausalLM": "Raises", "NewForCausalLM": LLAMA}


@pytest.fixture
def follow(cli, zoo, monkeypatch, tmp_path):
    """In a zoo whose transformers has Llama alone. Returns the registry that the page's commands leave."""
    base = write_registry(tmp_path / "base", '[reference]\ntransformers = "5.0.0"\ntorch = "2.0.0"\n', "_registry.toml")
    monkeypatch.setattr(load_registry, "__defaults__", (None, base))
    monkeypatch.setattr("compilezoo.runner.run.Run.discovered", lambda _: {LLAMA: ["llama"]})
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    share_server(monkeypatch, zoo)
    failures = [result(LLAMA, NO_CUDA_GRAPH, device="cuda"), result(LLAMA, MISMATCH, scenario="beam")]
    save("nightly.json", result(LLAMA), *failures, result("Raises", BREAK), result("OtherForCausalLM", BREAK))
    for name in ("fixed.json", "last-night.json"):
        save(name, result(LLAMA, scenario="beam"))
    for index in (1, 2):
        save(f"shard-{index}.json", result(seed=index), shard=Shard(index=index, count=2, plan="p"))

    def run(section, entries="", page="recording.md"):
        write_registry(tmp_path / "registry", entries)
        for (program, *words), expected_code in steps(page, section):
            code, output = cli(*(STAND_INS.get(word, word) for word in words))
            assert (program, code) == ("compilezoo", expected_code), f"{words}\n{output}"
        return load_registry(tmp_path / "registry")

    return run


@pytest.mark.slow
def test_tagging(follow):
    registry = follow("Record a failure or a pass", broken_entry("Raises", TRUE))
    assert [row.device for row in registry.rows(LLAMA)] == ["cuda"]
    assert [registry.entry(name).cause for name in ("Raises", "OtherForCausalLM")] == ["int_slice"] * 2


def test_adding(follow):
    listing = follow("Add an architecture").listings[LLAMA]
    assert (listing.path.name, listing.entry.supports_static_cache) == ("llama.toml", True)
    assert listing.entry.config == {"head_dim": 16}


def test_upgrades(follow, zoo):
    registry = follow("Follow an upgrade", f'[{LLAMA}]\nkind = "decoder-only"\n{false("graph_break", "dynamo")}\n')
    assert registry.entry(LLAMA).supports_static_cache is True
    assert registry.has_reference_versions(zoo.environment().transformers, zoo.environment().torch)


def test_reports(follow):
    follow("Reports", page="reference.md")
    assert all(LLAMA in Path(name).read_text() for name in ("report.html", "summary.md", "junit.xml", "support.md"))
