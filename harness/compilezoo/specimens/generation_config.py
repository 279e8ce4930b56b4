"""What a checkpoint's generation config, or a user's call, asks of generate()."""

import copy
import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import GenerationConfig

from compilezoo.compat.features import CACHE_ARGUMENT, generation_defaults
from compilezoo.errors import UsageError, error_line, near_match
from compilezoo.reading import read_json

FILE_NAME = "generation_config.json"
# They change how the tokens are computed and not which, so the reference goes without them.
NEED_A_CACHE = ("max_cache_len", "prefill_chunk_size")
DRAFTING = ("assistant_model", "assistant_early_exit", "prompt_lookup_num_tokens", "use_mtp")
# Each path sets these. A call may repeat the values with which it would be compiled.
_OF_THE_PATH = {"cache_implementation": "static", "use_cache": True, "disable_compile": False}
_NOT_YOURS = (*_OF_THE_PATH, CACHE_ARGUMENT, "cache_config", "compile_config")
_TIED_TO_THE_REAL_MODEL = re.compile(
    r"token|_ids|(min|max|decay)_length|bias|stop_strings|time|output|return_dict|^_|version"
)


def saved_generation_config(config: Any, folder: Path | None) -> Any:
    """Returns the generation config that from_pretrained() would give to the model."""
    if folder is None or not (path := folder / FILE_NAME).is_file():
        return GenerationConfig.from_model_config(config)
    data = read_json(path)
    try:
        return GenerationConfig(**data)
    except Exception as error:
        raise UsageError(f"{path}: {error_line(error)}") from error


def decoding_options(saved: Any) -> dict[str, Any]:
    """How it chooses tokens, so far as that holds for any prompt and vocabulary. Empty for greedy decoding."""
    unset = vars(GenerationConfig())
    plain = {"num_beams": 1, "num_return_sequences": 1, "do_sample": False}
    return {
        key: value
        for key, value in vars(saved).items()
        if key in unset
        and value not in (None, unset[key], plain.get(key))
        and not (_TIED_TO_THE_REAL_MODEL.search(key) or key in (*_NOT_YOURS, *NEED_A_CACHE, *DRAFTING))
    }


def free_for_the_paths(saved: Any) -> dict[str, Any]:
    """Takes out of `saved` what would reach the reference too. Returns what of that the other paths must be given."""
    moved = {key: value for key in (*NEED_A_CACHE, *DRAFTING) if (value := getattr(saved, key, None))}
    for key in (*moved, *_NOT_YOURS):
        if key in vars(saved):
            setattr(saved, key, None)
    return moved


def vetted_arguments(arguments: Mapping[str, Any], model_class: Any, saved: Any) -> dict[str, Any]:
    """Refuses bad arguments of generate(), and returns the others without those that each path sets."""
    given = {key: value for key, value in arguments.items() if not (key in _OF_THE_PATH and value == _OF_THE_PATH[key])}
    methods = (model_class.generate, model_class.forward, model_class.prepare_inputs_for_generation)
    settings = {*vars(saved), *vars(GenerationConfig())}
    known = {*settings, "tokenizer", "assistant_tokenizer"}.union(
        *(inspect.signature(each).parameters for each in methods)
    )
    usual = generation_defaults() | {"max_new_tokens": 1}
    for key, value in given.items():
        if key in _NOT_YOURS:
            raise UsageError(f"{key}: the check chooses the cache and the compiler. Use --backend and --compile")
        if key not in known and not hasattr(value, "shape"):  # generate() is the judge of further tensors
            raise UsageError(f"{key}: is no argument of generate().{near_match(key, known)}")
        if isinstance(usual.get(key), int | float) and not isinstance(value, int | float) and value != "never":
            raise UsageError(f"{key}: must be a number, true or false, not {value!r}")
    try:
        copy.deepcopy(saved).update(**{key: value for key, value in given.items() if key in settings})
    except (TypeError, ValueError) as error:
        raise UsageError(error_line(error)) from error
    return given
