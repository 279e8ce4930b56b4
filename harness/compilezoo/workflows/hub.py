"""Downloads from the Hugging Face Hub. The processes that run models are offline, and get a folder."""

import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from huggingface_hub import constants, errors, model_info, snapshot_download
from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

from compilezoo.errors import HarnessError, UsageError
from compilezoo.protocol.config_file import CONFIG_NAME, read_config, remote_classes

_CONFIGS = [CONFIG_NAME, "generation_config.json"]
_CODE = ["*.py"]
_GATEWAY_ERRORS = (502, 503, 504)
# In order of preference: many repositories hold the same weights in both formats.
_WEIGHTS = (["model*.safetensors", "model.safetensors.index.json"], ["pytorch_model*.bin", "pytorch_model*.json"])


class _Silent(tqdm):
    def __init__(self, *arguments: object, **options: object) -> None:
        super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]


def fetch_config(model: str, *, with_code: bool) -> Path:
    """`model` is `owner/name` or `owner/name@revision`."""
    path = _download(model, _CONFIGS + _CODE * with_code) / CONFIG_NAME
    if not path.is_file():
        raise UsageError(f"{model}: has no {CONFIG_NAME} on the Hub, so it is not a transformers model")
    return path


def fetch_borrowed_code(config: Path) -> None:
    """A config may take its classes from another repository."""
    for repository in {ref.split("--")[0] for ref in remote_classes(read_config(config)).values() if "--" in ref}:
        _download(repository, _CODE)


def fetch_weights(model: str) -> Path:
    for patterns in _WEIGHTS:
        if any((folder := _download(model, _CONFIGS + patterns, shows_progress=sys.stderr.isatty())).glob(patterns[0])):
            break
    return folder


def _download(model: str, patterns: list[str], *, shows_progress: bool = False) -> Path:
    repository, _, revision = model.partition("@")
    download = partial(snapshot_download, repository, revision=revision or None, allow_patterns=patterns)
    try:
        # Asked first, since a download would wait for ever on a Hub that does not answer.
        model_info(repository, revision=revision or None, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(download(tqdm_class=None if shows_progress else _Silent))
    except Exception as error:  # the HTTP client, and so its errors, differ between releases of huggingface_hub
        with suppress(Exception):
            return Path(download(local_files_only=True))
        raise _explained(model, error) from error


def _explained(model: str, error: BaseException) -> Exception:
    while getattr(error, "response", None) is None and getattr(error.__cause__, "response", None) is not None:
        error = error.__cause__ or error  # a download wraps the Hub's answer
    status = getattr(getattr(error, "response", None), "status_code", 0)
    cause, hub = str(error).strip().partition("\n")[0] or type(error).__name__, f"the Hub at {constants.ENDPOINT}"
    if isinstance(error, errors.HFValidationError):
        return UsageError(f"{model}: no such file or folder, and not a valid Hub id")
    if isinstance(error, errors.GatedRepoError):
        return UsageError(f"{model}: is gated. Accept its terms on the Hub and set HF_TOKEN")
    if isinstance(error, errors.RevisionNotFoundError):
        return UsageError(f"{model}: the model has no revision {model.partition('@')[2] or 'main'!r}")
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
    return HarnessError(f"{model}: is not in the cache, and {hub} cannot be reached: {cause}")
