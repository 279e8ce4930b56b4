"""The records of the built-in scenarios. The manual's tables are made from them."""

from functools import partial

from compilezoo.catalogue.layouts import Life, Sizes
from compilezoo.catalogue.scenario import Classes, Scenario

_IN = "compilezoo.scenarios."
_FAULT = "compilezoo.worker.audit.scenario_faults:"

_ALL = Classes(compiled=("all",))
_FEW = Classes(compiled=("covering", "compiles_scenarios"))
_FEWEST = Classes(compiled=("compiles_scenarios",))
_FEW_AND_ALL = Classes(compiled=_FEW.compiled, uncompiled=("all",))
_FEW_AND_COVERING = Classes(compiled=_FEW.compiled, uncompiled=("covering",))
_COVERING_UNCOMPILED = Classes(uncompiled=("covering",))

# Uncompiled, a scenario takes a fraction of a second, so the commit tier can afford it on the covering set.
_cheap = partial(Scenario, commit=_COVERING_UNCOMPILED)
_derived = partial(_cheap, by_name=_FEW_AND_ALL, on_variants=True)
_compiled = partial(Scenario, needs_compiler=True, nightly=_FEW, by_name=_FEW)
_exported = partial(_compiled, by_name=_FEWEST, last_stage="dynamo", reads_source=True)

FORWARD = Scenario(
    "forward",
    _IN + "forward:forward",
    bug="Plain decoding changes with a static cache or once compiled, or compiles again and again.",
    parts="It is the core check.",
    commit=_ALL,
    nightly=_ALL,
    by_name=_ALL,
    on_variants=True,
    as_shipped=True,
    whole_pipeline=True,
    on_a_gpu_only=("replayed_steps",),
)
CAPTURE = _compiled(
    "capture",
    _IN + "capture:capture",
    bug="CUDA graphs skip the decode step under torch's default settings, so compiling gains little.",
    parts="`decode_step` is traced on the CPU and inspected, which is a prediction.",
    fault=_FAULT + "scalar_read_back",
    commit=Classes(compiled=("supported",)),
    nightly=_ALL,
    by_name=_ALL,
    devices=("cpu",),
    last_stage="dynamo",
    backend="eager",
    whole_pipeline=True,
    from_core="compilezoo.runner.by_products:capture_from_core",
)
# It needs calls from the user, so it cannot be named.
OWN_CALLS = Scenario("calls", _IN + "own_calls:own_calls", as_shipped=True)

BUILT_IN = (
    FORWARD,
    _cheap(
        "no_cache",
        _IN + "caching:no_cache",
        bug="Every cache is wrong alike, which the core check cannot see.",
        parts="`short_prompt` and `long_prompt` decode plainly.",
        fault=_FAULT + "every_cache_rounds",
    ),
    _cheap(
        "padding",
        _IN + "caching:padding",
        bug="A prompt gets another answer when it is padded.",
        parts="`padded_row` and `padded_batch_of_one` are held against that row unpadded.",
        fault=_FAULT + "lone_row_unmasked",
    ),
    _cheap(
        "cache_reuse",
        _IN + "caching:cache_reuse",
        bug="A cache remembers the last prompt after `reset()`, or compiles again.",
        parts="The caller's `lazy_cache` or `early_cache` serves two prompts.",
        fault=_FAULT + "reset_skipped",
    ),
    _cheap(
        "multi_turn",
        _IN + "caching:multi_turn",
        bug="A chat goes wrong in a later turn.",
        parts="`three_turns` share a cache. The second crosses the window.",
        fault=_FAULT + "turn_reversed",
    ),
    _cheap(
        "chunked_prefill",
        _IN + "caching:chunked_prefill",
        bug="A prompt gets another answer when it is read in chunks.",
        parts="It has `one_chunk`, `several_chunks`, and behind an encoder a `short_source`.",
        fault=_FAULT + "chunk_reversed",
    ),
    _cheap(
        "shapes",
        _IN + "caching:shapes",
        bug="A call keeps the sizes of the call before, or a known size compiles again.",
        parts="`changing_shapes` varies batch and lengths over six calls.",
        fault=_FAULT + "first_length_kept",
    ),
    _compiled(
        "prefill",
        _IN + "tracing:prefill",
        bug="`torch.compile(model.forward)` gets the prompt wrong.",
        parts="`compiled_by_hand` makes two calls, of which the second adds no graph.",
        fault=_FAULT + "compiled_prefill_rounds",
        commit=Classes(compiled=("covering",)),
    ),
    _cheap(
        "beam",
        _IN + "decoding:beam",
        bug="A beam goes on from another beam's cache, or another row's input.",
        parts="`three_beams` compiles the forward by hand. `beams_of_each_row` is held against each row alone.",
        fault=_FAULT + "reorder_skipped",
    ),
    _cheap(
        "sample",
        _IN + "decoding:sample",
        bug="One seed gives other samples, or a sample reads another row's input.",
        parts="It has `seeded_sampling` and `samples_of_each_row`.",
        fault=_FAULT + "random_number_drawn",
    ),
    _cheap(
        "stopping",
        _IN + "decoding:stopping",
        bug="A finished row goes on, or the returned cache holds more than was fed.",
        parts="In `early_ends` the rows end at different steps.",
        fault=_FAULT + "returned_cache_damaged",
    ),
    _cheap(
        "assisted",
        _IN + "decoding:assisted",
        bug="A rejected draft stays in the cache.",
        parts="In `wrong_drafts` the assistant errs three times.",
        fault=_FAULT + "crop_skipped",
    ),
    _cheap(
        "embeds",
        _IN + "decoding:embeds",
        bug="`inputs_embeds` give another answer than their tokens.",
        parts="`embedded_prompt` is text alone.",
        fault=_FAULT + "embeddings_rolled",
    ),
    _cheap(
        "outputs",
        _IN + "outputs:outputs",
        bug="Returned scores, attentions or hidden states are wrong, or a later step overwrites them.",
        parts="`all_outputs` compares those of each step's last token.",
        fault=_FAULT + "outputs_overwritten",
    ),
    _cheap(
        "attention",
        _IN + "numerics:attention",
        bug="One implementation of attention reads a cache's empty slots.",
        parts="It has `eager`, `sdpa`, `flex`, `flex_unpadded`, and on a GPU `flash`.",
        fault=_FAULT + "eager_attention_unmasked",
        on_a_gpu_only=("flash",),
    ),
    _cheap(
        "half",
        _IN + "numerics:half",
        bug="The cache has another dtype than the model, or rounds more than eager.",
        parts="`half_precision` casts as `from_pretrained` does.",
        fault=_FAULT + "cache_in_float8",
        dtypes=("bfloat16", "float16"),
    ),
    _cheap(
        "memory",
        _IN + "memory:memory",
        bug="Tensors pile up during a call, or outlive it.",
        parts="It meters `greedy_memory`, `sampling_memory`, `beam_memory` and `assisted_memory`.",
        fault=_FAULT + "cache_kept",
        devices=("cpu", "cuda"),
    ),
    _cheap(
        "whole_generate",
        _IN + "tracing:whole_generate",
        bug="A compiled module that calls `generate()` loses the model's own settings.",
        parts="`compiled_generate` passes a generation config.",
        fault=_FAULT + "start_token_lost",
    ),
    _exported(
        "export",
        _IN + "exports:export",
        bug="An exported decode step has a length or a state baked in.",
        parts="`exported_step` has one size, and `saved_program` others. `executorch_padded` uses the wrappers.",
        fault=_FAULT + "exported_write_lost",
        nightly=_ALL,
        by_name=_ALL,
    ),
    _exported(
        "export_onnx",
        _IN + "exports:export_onnx",
        bug="The same happens in ONNX Runtime.",
        parts="`saved_onnx` needs `compilezoo[onnx]`.",
        fault=_FAULT + "onnx_write_lost",
    ),
    _exported(
        "export_generate",
        _IN + "tracing:export_generate",
        bug="All of `generate()` does not export, or then decodes wrongly.",
        parts="It has `exported_generate`.",
        fault=_FAULT + "exported_generate_write_lost",
        nightly=_FEWEST,
    ),
    Scenario(
        "search",
        _IN + "sizes:search",
        bug="A fault needs a certain batch, length, padding, chunk, window or number of heads.",
        parts="Hypothesis draws `drawn_layouts`.",
        fault=_FAULT + "third_row_rounds",
        nightly=_FEW,
        by_name=Classes(compiled=_FEWEST.compiled, uncompiled=("covering",)),
        parse_layout=Sizes.parse,
        by_chance=("drawn_layouts",),
    ),
    CAPTURE,
    _cheap(
        "experts",
        _IN + "numerics:experts",
        bug="One implementation of a mixture of experts differs from the plain loop.",
        parts="It has `eager_experts`, `batched_mm` and `grouped_mm`.",
        fault=_FAULT + "batched_experts_round",
        nightly=_ALL,
        by_name=_ALL,
    ),
    _compiled(
        "dynamic",
        _IN + "numerics:dynamic",
        bug="`dynamic=True` gives wrong output at another length.",
        parts="`symbolic_shapes` makes two calls, and is judged like `half`.",
        fault=_FAULT + "symbolic_write_lost",
        dtypes=("bfloat16",),
    ),
    _derived(
        "context",
        _IN + "context:context",
        bug="Decoding breaks under inference mode, autocast, `train()`, `torch.compile(model)` or PEFT.",
        parts="Each is a part, such as `autocast_first` or `prefix_tuning`.",
        fault=_FAULT + "inference_mode_rounds",
    ),
    _derived(
        "thresholds",
        _IN + "thresholds:thresholds",
        bug="Decoding goes wrong at a length that the config names.",
        parts="Each limit has eight parts, such as `window_crossed_in_decode`.",
        fault=_FAULT + "late_write_rounds",
    ),
    _derived(
        "options",
        _IN + "options:options",
        bug="An option counts padding or a cache's spare room, or drafts change the answer.",
        parts="Each option and way of drafting is a part.",
        fault=_FAULT + "penalty_counts_padding",
        by_chance=("lookup", "early_exit", "other_tokenizer", "mtp", "draft_head"),
        on_a_gpu_only=("offloaded_cache", "offloaded_static_cache"),
    ),
    _derived(
        "pairs",
        _IN + "pairs:pairs",
        bug="Two features that work alone fail together.",
        parts="A part is named after its features, as `chunks_with_filled_cache` is.",
        fault=_FAULT + "beam_embeddings_rolled",
        # The array meets only some triples, and an assistant with another tokenizer drafts at random.
        by_chance=("*_with_*_with_*", "*_tokenizer_with_chunks"),
        commit=Classes(),
    ),
    _derived(
        "state",
        _IN + "state:state",
        bug="One call leaves something on the model that spoils the next.",
        parts="Its parts change the weights, copy the model or a cache, and interleave conversations and threads.",
        fault=_FAULT + "cache_not_copied",
    ),
    _derived(
        "life",
        _IN + "lives:lives",
        bug="Such a fault needs a longer history.",
        parts="Hypothesis draws `drawn_lives` of up to eight calls.",
        fault=_FAULT + "third_cache_rounds",
        commit=Classes(),
        nightly=_FEW_AND_COVERING,
        by_name=_FEW_AND_COVERING,
        parse_layout=Life.parse,
        by_chance=("drawn_lives",),
    ),
    _derived(
        "switches",
        _IN + "switches:switches",
        bug="A branch that the default config does not take is wrong.",
        parts="Each switch, cap and scale is a part, such as `alibi_on`.",
        fault=_FAULT + "biased_attention_unmasked",
        by_chance=("patch_in_forward_off",),  # only some weights give patches by which it changes the logits
    ),
    _derived(
        "media",
        _IN + "media:media",
        bug="A row gets its neighbour's image, or long speech goes wrong after its first window.",
        parts="It has `uneven_counts` and `uneven_sizes`, or `long_audio`, `previous_text` and `token_timestamps`.",
        fault=_FAULT + "uneven_media_reversed",
    ),
    Scenario(
        "continuous_batching",
        _IN + "batching:continuous_batching",
        bug="A served request gets another answer than it gets alone, or its options are ignored.",
        parts="Every class has `busy_server`, `eager_attention` and `past_the_limits`.",
        fault=_FAULT + "paged_cache_rounds",
        commit=Classes(uncompiled=("offering",)),
        serves=True,
        on_variants=True,
        stages=("continuous_batching",),
    ),
    Scenario(
        "tensor_parallel",
        _IN + "parallel:tensor_parallel",
        bug="A model that is split over two ranks raises, or gives other logits than in one process.",
        parts="It has `default_cache`, `static_cache` and `expert_parallel`, over gloo on the CPU.",
        fault=_FAULT + "shards_not_summed",
        serves=True,
        devices=("cpu",),
        stages=("tensor_parallel",),
    ),
    _compiled(
        "aoti",
        _IN + "artifacts:aoti",
        bug="A package of AOTInductor does not build, or decodes wrongly.",
        parts="A process without transformers loads `packaged_step`.",
        fault=_FAULT + "packaged_weights_round",
        serves=True,
        by_name=_FEWEST,
        devices=("cpu",),
        backend="inductor",
        reads_source=True,
    ),
    _compiled(
        "compile_cache",
        _IN + "artifacts:compile_cache",
        bug="Saved cache artifacts are not used, or give other logits.",
        parts="`loaded_artifacts` come from another process.",
        fault=_FAULT + "artifacts_not_loaded",
        serves=True,
        nightly=_FEWEST,
        by_name=_FEWEST,
        devices=("cpu",),
        backend="inductor",
    ),
)
