"""Looks for a batch, lengths, padding, chunk size, window and head layout at which a model fails, and shrinks it."""

from dataclasses import replace
from typing import Any

import hypothesis
import torch
from hypothesis import strategies as st

from compilezoo.compat.features import Refused
from compilezoo.engine.compare import Trace
from compilezoo.protocol.layout import Layout
from compilezoo.scenarios.bench import Bench, Found
from compilezoo.scenarios.path import Path
from compilezoo.scenarios.prompts import token_inputs, unpadded
from compilezoo.specimens.build import Specimen, build_specimen
from compilezoo.specimens.inputs import distinct_tokens

_EXAMPLES, _COMPILED_EXAMPLES = 20, 2


def search(path: Path) -> None:
    path.require_plain_tokens()
    token_inputs(path.bench.prompt())
    if path.bench.layout:
        _check(path, Layout.parse(path.bench.layout))
        return

    @hypothesis.seed(path.bench.specimen.seed)
    @hypothesis.settings(
        # Every layout compiles anew. Hypothesis starts with the simplest, which is worth no compile.
        max_examples=_COMPILED_EXAMPLES if path.counter else _EXAMPLES,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    )
    @hypothesis.given(_layouts(path.bench))
    def holds(layout: Layout) -> None:
        _check(path, layout)

    holds()


@st.composite
def _layouts(draw: st.DrawFn, bench: Bench) -> Layout:
    """Draws only what the architecture has."""
    keys = _keys(bench)
    prompt, heads = draw(st.integers(1, 14)), draw(st.sampled_from([2, 4, 8])) if "heads" in keys else 0
    return Layout(
        batch=draw(st.integers(1, 3)),
        prompt=prompt,
        new=draw(st.integers(2, 8)),
        padding=draw(st.integers(0, prompt - 1)),
        chunk=0 if bench.has_encoder else draw(st.integers(0, prompt)),
        window=draw(st.integers(2, 12)) if "window" in keys else 0,
        heads=heads,
        kv_heads=draw(st.sampled_from([n for n in (1, 2, 4, 8) if n <= heads])) if "kv_heads" in keys else 0,
    )


def _keys(bench: Bench) -> dict[str, str]:
    """The config's key for each size that can be drawn."""
    if bench.is_own:
        return {}
    config = bench.specimen.original.config.get_text_config()
    names = {"window": "sliding_window", "heads": "num_attention_heads", "kv_heads": "num_key_value_heads"}
    keys = {size: config.attribute_map.get(name, name) for size, name in names.items()}
    keys = {size: key for size, key in keys.items() if isinstance(vars(config).get(key), int)}
    if "kv_heads" in keys and vars(config)[keys["kv_heads"]] == config.num_attention_heads:
        return {size: key for size, key in keys.items() if size == "window"}  # the two counts are tied
    if "kv_heads" in keys and vars(config)[keys["kv_heads"]] == 1:
        del keys["kv_heads"]  # a multi-query model may not read it
    return keys


def _rebuilt(bench: Bench, layout: Layout) -> Specimen:
    specimen = bench.specimen
    config, overrides = specimen.original.config, specimen.entry.config
    sizes: dict[str, Any] = {key: size for name, key in _keys(bench).items() if (size := getattr(layout, name))}
    if not sizes:
        return specimen
    if name := next((name for name, part in vars(config).items() if part is config.get_text_config()), None):
        sizes = {name: overrides.get(name, {}) | sizes}
    entry = specimen.entry.model_copy(update={"config": overrides | sizes})
    return build_specimen(type(specimen.original), entry, specimen.device, specimen.seed)


def _check(outer: Path, layout: Layout) -> None:
    """The first row is padded. Each row must come out as it does alone, unpadded, unchunked and uncached."""
    outer.bench.latest = outer
    try:
        bench = outer.bench.once(layout, lambda: replace(outer.bench, specimen=_rebuilt(outer.bench, layout)))
    except Exception as error:
        outer.bench.notes[f"a head layout or window was left out, because the config refuses it: {error}"] = None
        return
    path, device = Path(bench, outer.stage), bench.specimen.device
    tokens = distinct_tokens(layout.batch, layout.prompt, torch.Generator().manual_seed(bench.draw)).to(device)
    mask = torch.ones_like(tokens)
    mask[0, slice(layout.prompt - layout.padding, None) if bench.has_encoder else slice(layout.padding)] = 0
    pad = bench.specimen.original.generation_config.pad_token_id
    prompt = {"input_ids": tokens.masked_fill(mask == 0, pad), "attention_mask": mask}
    rows = [unpadded({name: value[row : row + 1] for name, value in prompt.items()}) for row in range(layout.batch)]
    try:
        alone = [path.expect(row, layout.new) for row in rows]
        along = Trace(torch.cat([trace.tokens for trace in alone]), torch.cat([trace.logits for trace in alone]))
        chunking: dict[str, Any] = {"prefill_chunk_size": layout.chunk} if layout.chunk else {}
        actual = path.generate(prompt, along, layout.new, **chunking).trace
        for row, inputs in enumerate(rows):
            # Padding hides the pad token from the choice, and nothing else.
            path.compare(path.expect(inputs, layout.new), actual.part(slice(row, row + 1)), f"[{row}:{row + 1}]")
        path.require_compiled()
    except Refused as refusal:
        outer.bench.notes[f"some layouts: not offered: {refusal}"] = None
    except Found as found:
        outer.bench.latest = bench.latest
        found.failure = found.failure.model_copy(update={"layout": str(layout)})
        raise
    finally:
        outer.comparisons += path.comparisons
        outer.bench.gaps += bench.gaps
        outer.bench.calls += path.counts
