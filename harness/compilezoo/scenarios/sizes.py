"""The scenario `search`: a batch, lengths, padding, chunk size, window and number of heads at which a model fails."""

from collections.abc import Iterator

import torch
from hypothesis import strategies as st

from compilezoo.catalogue.layouts import Sizes
from compilezoo.compat.features import Refused
from compilezoo.engine.calls import Call, Part, Search
from compilezoo.engine.fixture import Fixture
from compilezoo.errors import error_line
from compilezoo.scenarios.needs import has_cache, need_plain_tokens, text_alone
from compilezoo.scenarios.prompts import unpadded
from compilezoo.specimens.build import Specimen, with_text_config
from compilezoo.specimens.inputs import distinct_tokens

_NAME = "drawn_layouts"


def search(fixture: Fixture) -> Iterator[Part | Search]:
    need_plain_tokens(fixture)
    text_alone(fixture)
    yield Search(_NAME, st.just(Sizes.parse(fixture.layout)) if fixture.layout else _layouts(fixture), part_for)


def part_for(fixture: Fixture, layout: Sizes) -> Part:
    """The first row is padded. Each row must come out as it does alone, unpadded and unchunked."""
    try:
        specimen = fixture.once(
            (layout.window, layout.heads, layout.kv_heads, "sizes"), lambda: _rebuilt(fixture, layout)
        )
    except Exception as error:
        raise Refused(f"the config refuses these heads or this window: {error_line(error)}") from error
    generator = torch.Generator().manual_seed(fixture.draw)
    tokens = distinct_tokens(layout.batch, layout.prompt, generator).to(specimen.device)
    mask = torch.ones_like(tokens)
    mask[0, slice(layout.prompt - layout.padding, None) if fixture.has_encoder else slice(layout.padding)] = 0
    prompt = {
        "input_ids": tokens.masked_fill(mask == 0, specimen.original.generation_config.pad_token_id),
        "attention_mask": mask,
    }
    rows = [unpadded({name: value[row : row + 1] for name, value in prompt.items()}) for row in range(layout.batch)]
    alone = [Call(inputs, layout.new, row=row) for row, inputs in enumerate(rows)]
    options = {"prefill_chunk_size": layout.chunk} if layout.chunk else {}
    return Part(_NAME, [Call(prompt, layout.new, options, references=alone)], specimen=specimen)


@st.composite
def _layouts(draw: st.DrawFn, fixture: Fixture) -> Sizes:
    """Draws only what the architecture has."""
    keys = _keys(fixture)
    prompt, heads = draw(st.integers(1, 14)), draw(st.sampled_from([2, 4, 8])) if "heads" in keys else 0
    return Sizes(
        batch=draw(st.integers(1, 3)),
        prompt=prompt,
        new=draw(st.integers(2, 8)),
        padding=draw(st.integers(0, prompt - 1)),
        chunk=0 if fixture.has_encoder or not has_cache(fixture) else draw(st.integers(0, prompt)),
        window=draw(st.integers(2, 12)) if "window" in keys else 0,
        heads=heads,
        kv_heads=draw(st.sampled_from([n for n in (1, 2, 4, 8) if n <= heads])) if "kv_heads" in keys else 0,
    )


def _keys(fixture: Fixture) -> dict[str, str]:
    """The config's key for each size that can be drawn."""
    if fixture.is_own:
        return {}
    config = fixture.specimen.original.config.get_text_config()
    names = {"window": "sliding_window", "heads": "num_attention_heads", "kv_heads": "num_key_value_heads"}
    keys = {size: config.attribute_map.get(name, name) for size, name in names.items()}
    keys = {size: key for size, key in keys.items() if isinstance(vars(config).get(key), int)}
    if "kv_heads" in keys and vars(config)[keys["kv_heads"]] == vars(config).get(keys.get("heads", "")):
        return {size: key for size, key in keys.items() if size == "window"}  # the two counts are tied
    if "kv_heads" in keys and vars(config)[keys["kv_heads"]] == 1:
        del keys["kv_heads"]  # a multi-query model may not read it
    return keys


def _rebuilt(fixture: Fixture, layout: Sizes) -> Specimen:
    sizes = {key: size for name, key in _keys(fixture).items() if (size := getattr(layout, name))}
    if not sizes:
        return fixture.specimen
    rebuilt = with_text_config(fixture.specimen, sizes)
    if not fixture.generates(fixture.prompt(media=False), rebuilt):
        raise Refused("other sizes of the config depend on them")
    return rebuilt
