"""Downloads from the Hugging Face Hub. The processes that run models are offline, and get a folder."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants, errors, hf_hub_download, model_info, snapshot_download
from huggingface_hub.utils import filter_repo_objects, tqdm  # type: ignore[attr-defined]

from compilezoo.errors import HarnessError, UsageError
from compilezoo.protocol.config_file import (
    ADAPTER_CONFIG_NAME,
    CONFIG_NAME,
    TEMPLATE_FILES,
    TOKENIZER_FILES,
    read_config,
    remote_classes,
)

_CONFIGS = [CONFIG_NAME, "generation_config.json"]
_CODE = ["*.py"]
_GATEWAY_ERRORS = (502, 503, 504)
# In order of preference: many repositories hold the same weights in both formats.
_WEIGHTS = (["model*.safetensors", "model.safetensors.index.json"], ["pytorch_model*.bin", "pytorch_model*.json"])


class _Silent(tqdm):
    def __init__(self, *arguments: object, **options: object) -> None:
        super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]


def fetch_config(model: str, *, with_code: bool, with_tokenizer: bool) -> Path:
    """Downloads the config of `owner/name[@revision]`, or a whole adapter, and returns its folder."""
    patterns = [*_CONFIGS, ADAPTER_CONFIG_NAME]
    if with_code:
        patterns += _CODE
    if with_tokenizer:
        patterns += TOKENIZER_FILES + TEMPLATE_FILES
    folder = _download(model, patterns)
    if (folder / ADAPTER_CONFIG_NAME).is_file():
        return _download(model, ["adapter_*"])
    if not (folder / CONFIG_NAME).is_file():
        raise UsageError(f"{model}: has no {CONFIG_NAME} on the Hub, so it is not a transformers model")
    return folder


def fetch_borrowed_code(config: Path) -> None:
    """A config may take its classes from another repository."""
    for repository in {ref.split("--")[0] for ref in remote_classes(read_config(config)).values() if "--" in ref}:
        _download(repository, _CODE)


def fetch_weights(model: str) -> Path:
    kinds = [patterns[0] for patterns in _WEIGHTS]
    for patterns in _WEIGHTS:
        folder = _download(model, _CONFIGS + patterns, cached_needs=kinds, shows_progress=sys.stderr.isatty())
        if any(folder.glob(patterns[0])):
            break
    return folder


def _download(
    model: str, patterns: list[str], *, cached_needs: Sequence[str] = ("*",), shows_progress: bool = False
) -> Path:
    """Where the Hub gives no listing, the cache stands in if it has a file that fits one of `cached_needs`."""
    repository, _, revision = model.partition("@")
    chosen = revision or None
    bar = None if shows_progress else _Silent
    try:
        # File by file: this listing has a time limit and snapshot_download's has none, and some mirrors lack that.
        info = model_info(repository, revision=chosen, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except Exception as error:  # the HTTP client, and so its errors, differ between releases of huggingface_hub
        with suppress(Exception):
            cache = Path(snapshot_download(repository, revision=chosen, allow_patterns=patterns, local_files_only=True))
            if any(any(cache.glob(pattern)) for pattern in cached_needs):
                return cache
        raise _explained(model, error) from error
    names = [file.rfilename for file in info.siblings or () if "/" not in file.rfilename]
    files = []
    for name in filter_repo_objects(names, allow_patterns=patterns):
        try:
            files.append(hf_hub_download(repository, name, revision=chosen, tqdm_class=bar))
        except Exception as error:
            raise _explained(model, error, name) from error
    if not files:
        raise UsageError(f"{model}: has no {patterns[0]} on the Hub, so it is not a transformers model")
    return Path(files[0]).parent


def _explained(model: str, error: BaseException, file: str | None = None) -> Exception:
    while getattr(error, "response", None) is None and getattr(error.__cause__, "response", None) is not None:
        error = error.__cause__ or error  # a download wraps the Hub's answer
    status = getattr(getattr(error, "response", None), "status_code", 0)
    message = str(error).strip().partition("\n")[0] or type(error).__name__
    hub = f"the Hub at {constants.ENDPOINT}"
    if isinstance(error, errors.HFValidationError):
        return UsageError(f"{model}: no such file or folder, and not a valid Hub id")
    if isinstance(error, errors.GatedRepoError):
        return UsageError(f"{model}: is gated. Accept its terms on the Hub and set HF_TOKEN")
    if isinstance(error, errors.RevisionNotFoundError):
        return UsageError(f"{model}: the model has no revision {model.partition('@')[2] or 'main'!r}")
    if status in (401, 403, 404) and file:
        return UsageError(f"{model}: the Hub refuses its {file} (HTTP {status}). Set HF_TOKEN to one that may read it")
    if status in (401, 403, 404):
        what = "model or revision" if "@" in model else "model"
        return UsageError(
            f"{model}: no such folder, and the Hub has no such {what} or keeps it private (HTTP {status})"
        )
    if status == 429:
        return HarnessError(
            f"{model}: {hub} gets too many requests (HTTP 429). Wait out its rate limit, or set HF_TOKEN"
        )
    if status >= 500 and status not in _GATEWAY_ERRORS:
        return HarnessError(f"{model}: {hub} has a server error (HTTP {status}). Try again later")
    if isinstance(error, OSError) and error.filename:
        return HarnessError(f"{error.filename}: cannot write to the Hub's cache: {error.strerror}. Set HF_HOME")
    return HarnessError(f"{model}: is not in the cache, and {hub} cannot be reached: {message}")
