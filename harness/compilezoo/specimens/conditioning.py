"""Builders for inputs that are neither plain text, images nor audio clips."""

from types import SimpleNamespace

import torch

from compilezoo.specimens.inputs import ENCODER_LENGTH, distinct_tokens
from compilezoo.specimens.media import BATCH, Media, Prompt, PromptSpec


def codebooks(spec: PromptSpec) -> Media:
    """One row of codes per codebook. None is the pad token, which marks the codebooks' delays."""
    rows = BATCH * spec.setting("num_codebooks")
    return Media("text", {"input_ids": distinct_tokens(rows, spec.length, spec.generator)})


def prefix(_spec: PromptSpec) -> Media:
    """Token types that make the whole prompt one block, in which every token sees every other."""
    return Media("text", arrange=lambda prompt, _: {"token_type_ids": torch.zeros_like(prompt["input_ids"])})


def decoder_prompt(spec: PromptSpec) -> Media:
    return Media("text", {"decoder_input_ids": distinct_tokens(BATCH, 1, spec.generator)})


def protein(spec: PromptSpec) -> Media:
    """A second sequence, which the text attends to."""
    residues = spec.integers(16, BATCH, ENCODER_LENGTH) + 4
    return Media("text", {"protein_input_ids": residues, "protein_attention_mask": spec.padding_mask(ENCODER_LENGTH)})


def documents(spec: PromptSpec) -> Media:
    """Retrieved passages in place of a retriever."""
    count = spec.setting("n_docs")
    inputs: Prompt = {
        "context_input_ids": distinct_tokens(BATCH * count, spec.length, spec.generator),
        "context_attention_mask": spec.padding_mask(spec.length).repeat_interleave(count, dim=0),
        "doc_scores": spec.noise(BATCH, count),
    }
    return Media("text", inputs | {"input_ids": None, "attention_mask": None})


def speaker(spec: PromptSpec) -> Media:
    return Media("text", {"speaker_embeddings": spec.noise(BATCH, spec.setting("speaker_embedding_dim"))})


def embeddings(spec: PromptSpec) -> Media:
    """Another stage's hidden states in place of tokens."""
    states = spec.noise(BATCH, spec.length, spec.setting("hidden_size"))
    return Media("text", {"input_ids": None, "inputs_embeds": states})


def frame_start(spec: PromptSpec) -> Media:
    """For a decoder that fills in one frame's codebooks: the backbone's state, then the first code."""
    state = spec.noise(BATCH, 2, spec.setting("backbone_hidden_size", "hidden_size"))
    if not spec.takes("backbone_last_hidden_state"):
        return Media("text", {"inputs_embeds": state, "input_ids": None, "attention_mask": None})
    codes = distinct_tokens(BATCH, 2, spec.generator)
    return Media("text", {"backbone_last_hidden_state": state[:, 0], "input_ids": codes, "attention_mask": None})


def text_to_speak(spec: PromptSpec) -> Media:
    """The states of a text model's prompt and reply, as a talker gets them."""
    width = spec.setting("hidden_size", part="text")
    inputs = {
        "inputs_embeds": spec.noise(BATCH, spec.length, width),
        "trailing_text_hidden": spec.noise(BATCH, 4, width),
        "tts_pad_embed": spec.noise(BATCH, 1, width),
    }
    return Media("text", inputs, arrange=lambda prompt, _: {"talker_input_ids": prompt["input_ids"], "input_ids": None})


class _OneStepScheduler:
    """The least that a diffusion head needs; the default one would need the diffusers package."""

    timesteps = torch.ones(1)

    def set_timesteps(self, num_inference_steps: int) -> None:
        pass

    def step(self, noise: torch.Tensor, _timestep: torch.Tensor, sample: torch.Tensor) -> SimpleNamespace:
        return SimpleNamespace(prev_sample=sample - noise / 2)


def diffusion(_spec: PromptSpec) -> Media:
    return Media("text", {"noise_scheduler": _OneStepScheduler()})
