"""One builder for each way in which models take audio."""

from collections.abc import Callable

import torch

from compilezoo.errors import HarnessError
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.specimens.media import BATCH, Media, Prompt, PromptSpec

_AUDIO = "audio|asr|encoder"
_TOKENS = 4  # for a clip among the text
_FRAMES = 160  # of a speech encoder: enough to outgrow the decoder's cache after eightfold subsampling
_SAMPLES = 8000
_MASKS = ("input_features_mask", "feature_attention_mask", "padding_mask", "input_values_mask")


def _clip(spec: PromptSpec, name: str, shape: Callable[[int], tuple[int, ...]], length: int, shortest: int) -> Media:
    """An encoder gets `length` steps, one row padded. A clip among the text grows until it takes a few tokens."""
    if spec.kind == "encoder-decoder":
        inputs = {name: spec.noise(BATCH, *shape(length)), "attention_mask": spec.padding_mask(length)}
        return Media("audio", inputs, replaces_text=True)
    for steps in (shortest * 2**doublings for doublings in range(12)):
        inputs = {name: spec.noise(BATCH, *shape(steps))}
        inputs |= spec.taken(**dict.fromkeys(_MASKS, torch.ones(BATCH, steps, dtype=torch.bool)))
        if (count := spec.count_features("audio", inputs)) >= _TOKENS * spec.scale:
            return Media("audio", inputs, spec.placeholders("audio", inputs, count))
    raise HarnessError(f"no length of audio gives {_TOKENS} tokens")


def _mel_shape(spec: PromptSpec) -> tuple[int, int]:
    """The encoder's table of positions, or else its chunk length, fixes the frames."""
    frames = 2 * spec.setting("max_source_positions", "n_window", default=16)
    return spec.setting("num_mel_bins", part=_AUDIO), frames


def mel(spec: PromptSpec) -> Media:
    """[batch, mel bins, frames]"""
    bins, frames = _mel_shape(spec)
    return _clip(spec, "input_features", lambda steps: (bins, steps), frames, frames)


def pooled_mel(spec: PromptSpec) -> Media:
    """Like `mel`, at a token for every four frames, for a model whose encoder cannot be asked."""
    bins, frames = _mel_shape(spec)
    inputs = {"input_features": spec.noise(BATCH, bins, frames)}
    inputs |= spec.taken(**dict.fromkeys(_MASKS, torch.ones(BATCH, frames, dtype=torch.long)))
    return Media("audio", inputs, spec.placeholders("audio", inputs, count=frames // 4))


def features(spec: PromptSpec) -> Media:
    """[batch, frames, features]"""
    keys = ("feature_projection_input_dim", "input_feat_per_channel", "input_feat_size", "num_mel_bins", "input_dim")
    width = spec.setting(*keys, part=_AUDIO, default=None)
    width = width or spec.setting("audio_embed_dim", "hidden_size", "d_model", part=_AUDIO)
    width *= spec.setting("num_stacked_frames", default=1)
    return _clip(spec, "input_features", lambda steps: (steps, width), _FRAMES, 8)


def unmasked_features(spec: PromptSpec) -> Media:
    """Like `features`, for a model whose mask covers the tokens rather than the frames."""
    inputs = {"input_features": spec.noise(BATCH, 16, spec.setting("input_dim", part=_AUDIO))}
    return Media("audio", inputs, spec.placeholders("audio", inputs))


def sized_features(spec: PromptSpec) -> Media:
    """Like `features`, with each row's number of tokens."""
    frames = _TOKENS * spec.setting("time_reduction")
    inputs = {
        "audio_input_features": spec.noise(BATCH, frames, spec.setting("input_size", part=_AUDIO)),
        "audio_embed_sizes": torch.full((BATCH,), _TOKENS),
    }
    return Media("audio", inputs, spec.placeholders("audio", inputs, _TOKENS))


def chunked_mel(spec: PromptSpec) -> Media:
    """Mel frames, with each chunk's length in samples."""
    frames = 8 * _TOKENS
    inputs = {
        "input_features": spec.noise(BATCH, spec.setting("feature_size", part=_AUDIO), frames),
        "chunk_sample_lengths": torch.full((BATCH,), frames * spec.setting("hop_length", part=_AUDIO)),
    }
    return Media("audio", inputs, spec.placeholders("audio", inputs))


def _samples_per_token(spec: PromptSpec) -> int:
    samples: int = spec.setting("samples_per_token", "hop_length", default=640)
    return samples


def waveform(spec: PromptSpec) -> Media:
    """[batch, samples]"""
    return _clip(
        spec,
        spec.model.main_input_name if spec.takes("inputs") else "input_values",
        lambda n: (n,),
        _SAMPLES,
        _samples_per_token(spec),
    )


def mono_waveform(spec: PromptSpec) -> Media:
    """[batch, 1, samples]"""
    return _clip(spec, "input_values", lambda samples: (1, samples), _SAMPLES, _samples_per_token(spec))


def audio_codes(spec: PromptSpec) -> Media:
    """[batch, frames, codebooks] of integers, a token for each frame."""
    shape = (BATCH, _TOKENS, spec.setting("n_mel_bins", "num_codebooks"))
    codes = spec.integers(spec.setting("mel_vocab_size", "codebook_size") - 2, *shape)
    inputs = {"audio_input_ids": codes, "audio_input_ids_mask": torch.ones(shape[:2], dtype=torch.bool)}
    return Media("audio", inputs, spec.placeholders("audio", inputs, _TOKENS))


def aligned_audio(spec: PromptSpec) -> Media:
    """Mel frames that run alongside the tokens, the new ones included."""
    frames = (spec.length + NEW_TOKENS) * spec.setting("audio_length_per_tok")
    inputs: Prompt = {"input_features": spec.noise(BATCH, spec.setting("num_mel_bins"), frames)}
    return Media("audio", inputs | {"num_delay_tokens": spec.setting("default_num_delay_tokens")})


def aligned_waveform(spec: PromptSpec) -> Media:
    """A waveform that runs alongside the new tokens, with no text."""
    samples = (NEW_TOKENS + 1) * spec.model.config.frame_size
    return Media("audio", {"input_values": spec.noise(BATCH, 1, samples)}, replaces_text=True)


def cut_waveform(spec: PromptSpec) -> Media:
    """A waveform, with where each clip in it ends."""
    samples = _TOKENS * spec.model.config.codec_config.frame_size
    inputs = {"input_values": spec.noise(BATCH, 1, samples), "input_values_cutoffs": torch.full((BATCH, 1), samples)}
    return Media("audio", inputs, spec.placeholders("audio", inputs, _TOKENS))


def two_streams(spec: PromptSpec) -> Media:
    """The audio codes of both speakers, alongside the tokens."""
    shape = (BATCH, spec.setting("num_codebooks"), spec.length)
    streams = ("user_audio_codes", "moshi_audio_codes")
    return Media("audio", {name: spec.integers(spec.setting("codebook_size"), *shape) for name in streams})


def voice_latents(spec: PromptSpec) -> Media:
    """The latents of a voice to imitate. The prompt ends with the token that starts the speech."""
    latents = spec.noise(BATCH, _TOKENS, spec.setting("audio_prompt_dim", "latent_dim"))

    def start_speech(prompt: Prompt, _span: torch.Tensor) -> Prompt:
        return {"input_ids": prompt["input_ids"].index_fill(1, torch.tensor(-1), spec.setting("audio_bos_token_id"))}

    span = [spec.setting("audio_prompt_token_id")] * _TOKENS
    return Media("audio", {"audio_prompt_latents": latents}, span, arrange=start_speech)


def reference_clip(spec: PromptSpec) -> Media:
    """Audio beside the text, with no tokens of its own: a waveform to continue, a melody or a voice."""
    if spec.takes("input_values"):  # six frames: with the new ones, fewer than the encoder's outputs
        return Media("audio", {"input_values": spec.noise(BATCH, 1, 1920)})
    if chroma := spec.setting("num_chroma", default=None):
        return Media("audio", {"input_features": spec.noise(BATCH, spec.setting("chroma_length"), chroma)})
    return Media("audio", {"input_features": spec.noise(BATCH, spec.setting("feature_size"), 16)})
