"""Turns a user's texts, images and recordings into a model's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers
from transformers.utils import IMAGE_PROCESSOR_NAME

from compilezoo.compat.features import MissingPackage, need_package
from compilezoo.errors import UsageError, error_line
from compilezoo.protocol.calls import FOR_THE_TEMPLATE
from compilezoo.protocol.config_file import TOKENIZER_FILES
from compilezoo.reading import read_json
from compilezoo.specimens.media import Prompt
from compilezoo.terms import Modality


@dataclass(frozen=True)
class Media:
    """An image or a recording. A file is written as the expression that loads it."""

    modality: Modality
    given: Any  # a file's name, or what a processor takes
    sampling_rate: int = 0

    def __repr__(self) -> str:
        if self.modality == "image":
            return f"PIL.Image.open({str(self.given)!r}).convert('RGB')"
        read = f"soundfile.read({str(self.given)!r}, dtype='float32', always_2d=True)"
        return f"soxr.resample(*{read}, {self.sampling_rate}).mean(axis=1)"

    @property
    def is_file(self) -> bool:
        return isinstance(self.given, str | Path)

    def load(self) -> Any:
        if not self.is_file:
            return self.given
        try:
            if self.modality == "image":
                return need_package("PIL.Image").open(self.given).convert("RGB")
            recording = need_package("soundfile").read(self.given, dtype="float32", always_2d=True)
            return need_package("soxr").resample(*recording, self.sampling_rate).mean(axis=1)
        except MissingPackage as error:
            raise UsageError(f"{self.given}: reading it {error}: install compilezoo[media]") from error
        except (OSError, RuntimeError) as error:
            raise UsageError(f"{self.given}: cannot be read as {self.modality}: {error_line(error)}") from error


@dataclass(frozen=True)
class Encoding:
    """One call of the processor or tokenizer, as data, so that it can be both made and printed."""

    method: str
    arguments: Mapping[str, Any]
    media: Sequence[Media]

    def inputs(self, processor: Any) -> Prompt:
        arguments = _loaded(self.arguments)
        try:
            inputs = dict(getattr(processor, self.method)(**arguments))
        except Exception as error:
            raise UsageError(f"{type(processor).__name__} cannot encode it: {error_line(error)}") from error
        if "labels" in inputs and "input_ids" not in inputs:
            raise UsageError(f"{type(processor).__name__} takes the prompt for labels, so give the media alone")
        return inputs


@dataclass(frozen=True)
class SavedProcessor:
    processor: Any
    folder: Path
    loader: str  # the class of transformers whose from_pretrained() gives it


def find_processor(folders: Sequence[Path], *, trust_remote_code: bool) -> SavedProcessor:
    """Loads the processor or tokenizer from the first folder that has its files: transformers would make one up."""
    holders = (folder for folder in folders if any(any(folder.glob(pattern)) for pattern in TOKENIZER_FILES))
    if (folder := next(holders, None)) is None:
        raise UsageError("the model has no tokenizer. Save one beside it, or from Python pass `tokenizer`")
    try:
        loader: Any = transformers.AutoProcessor
        found = loader.from_pretrained(folder, trust_remote_code=trust_remote_code)
        if isinstance(found, transformers.PreTrainedTokenizerBase) and _has_image_processor(folder):
            # Captioners and TrOCR name no processor. TrOCR's pairs any image processor with any tokenizer.
            loader = transformers.TrOCRProcessor
            found = loader.from_pretrained(folder, trust_remote_code=trust_remote_code)
        return SavedProcessor(found, folder, loader.__name__)
    except Exception as error:
        raise UsageError(f"{folder}: its tokenizer or processor does not load: {error_line(error)}") from error


def tokenizer_of(processor: Any) -> Any:
    return getattr(processor, "tokenizer", processor)


def encoding_of(call: Mapping[str, Any], processor: Any) -> Encoding:
    """A prompt is a user's message wherever there is a chat template. Each row of a batch gets all the media."""
    rate = getattr(getattr(processor, "feature_extractor", None), "sampling_rate", 0)
    images = [Media("image", each) for each in _listed(call.get("images"))]
    audio = [Media("audio", each, rate) for each in _listed(call.get("audio"))]
    if (images and not hasattr(processor, "image_processor")) or (audio and not rate):
        raise UsageError(f"{type(processor).__name__} takes no {'audio' if audio and not rate else 'images'}")
    texts, rows = _listed(call.get("prompt")), _listed(call.get("messages"))
    if rows and isinstance(rows[0], Mapping):
        rows = [rows]
    arguments: dict[str, Any] = {"return_tensors": "pt"}
    if len(texts or rows) > 1:
        arguments["padding"] = True
    for_the_template = {key: call[key] for key in FOR_THE_TEMPLATE if call.get(key)}
    if not (getattr(processor, "chat_template", None) and (texts or rows)):
        if rows:
            raise UsageError("the model has no chat template, so it takes a prompt and no messages")
        if for_the_template:
            raise UsageError(f"{min(for_the_template)}: needs a chat template, and a prompt or messages")
        given = {"text": texts, "images": images * max(len(texts), 1), "audio": audio * max(len(texts), 1)}
        if audio:
            arguments["sampling_rate"] = rate
        return Encoding("__call__", {key: value for key, value in given.items() if value} | arguments, images + audio)
    rows = rows or [[{"role": "user", "content": text}] for text in texts]
    if tokenizer_of(processor) is not processor:
        rows = [_in_parts(row, images + audio) for row in rows]
    chat = {"conversation": rows, "add_generation_prompt": True, "tokenize": True, "return_dict": True}
    chat |= for_the_template.pop("chat_template_kwargs", {})
    chat |= for_the_template
    return Encoding("apply_chat_template", chat | arguments, images + audio)


def _has_image_processor(folder: Path) -> bool:
    saved = folder / IMAGE_PROCESSOR_NAME  # audio's feature extractors are saved under the same name
    return saved.exists() and "sampling_rate" not in read_json(saved)


def _in_parts(conversation: Sequence[Mapping[str, Any]], media: Sequence[Media]) -> list[dict[str, Any]]:
    """Splits messages into parts, as a processor's template wants. The media go before the text of the last."""
    messages = [dict(message) for message in conversation]
    for message in messages:
        if isinstance(content := message.get("content", []), str):
            content = [{"type": "text", "text": content}]
        added = [{"type": each.modality, each.modality: each} for each in media if message is messages[-1]]
        message["content"] = [*added, *content]
    return messages


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _loaded(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _loaded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_loaded, value))
    return value.load() if isinstance(value, Media) else value
