"""What one process has compiled, another loads and decodes with."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from compilezoo.compat.artifacts import empty_compiler_caches, export_with_cache, graphs_from_cache, package
from compilezoo.compat.features import Refused
from compilezoo.engine.calls import Call, Part
from compilezoo.engine.drivers import COMPILED, UNCOMPILED, CompilingDriver
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import Observation, Violation
from compilezoo.engine.steps import Session, Step
from compilezoo.scenarios.needs import FEW_TOKENS, need_cache, need_own_prompt, text_alone
from compilezoo.scenarios.own_calls import given_calls, given_requests, has_beams

_PAST_THE_WINDOW = 8  # new tokens
# It has neither transformers nor the model. The wrapper takes one token at a time, with its position.
DECODER = """
import sys, torch
torch.set_num_threads(1)
folder, new_tokens = sys.argv[1], int(sys.argv[2])
if sys.argv[3] == "packaged":
    step = torch._inductor.aoti_load_package(folder + "/step.pt2")
else:
    step = torch.export.load(folder + "/step.pt2").module().requires_grad_(False)
tokens, logits = torch.load(folder + "/prompt.pt"), []
prompt = tokens.shape[1]
for position in range(prompt + new_tokens - 1):
    where = torch.tensor([position], device=tokens.device)
    scores = step(input_ids=tokens[:, position : position + 1].contiguous(), cache_position=where)[:, -1]
    if position >= prompt - 1:
        logits.append(scores.clone())
        tokens = torch.cat([tokens, scores.argmax(-1, keepdim=True)], dim=1)
torch.save({"sequences": tokens, "logits": tuple(logits)}, folder + "/output.pt")
"""


def aoti(fixture: Fixture) -> Iterator[Part]:
    if fixture.has_encoder or "recurrent_layer" in fixture.traits:
        raise Refused("transformers' exportable module holds a decoder's keys and values alone")
    need_own_prompt(fixture)
    need_cache(fixture)
    text_alone(fixture)
    # The module takes no mask and no options, so each row of a user's calls is decoded alone, and greedily.
    requests = [request for call in given_calls(fixture) for request in given_requests(call)]
    calls = []
    for tokens in [torch.tensor([request]) for request in requests] or [fixture.tokens(4, 0)[:1]]:
        prompt = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        calls.append(Call(prompt, _PAST_THE_WINDOW, {"output_logits": True}, is_steered=False))
    packaged = CompilingDriver("compiled", rules=(_was_inductor,), generate=decode_elsewhere, is_opaque=True)
    yield Part("packaged_step", calls, drivers=(*UNCOMPILED, packaged))


def decode_elsewhere(session: Session, input_ids: torch.Tensor, max_new_tokens: int, **_options: Any) -> Any:
    """With a simpler backend the program is only saved, which tells a failure of the export from one of Inductor."""
    program = export_with_cache(session.model, input_ids[:, :1], input_ids.shape[1] + max_new_tokens)
    with tempfile.TemporaryDirectory() as folder:
        save = session.counted(package if session.is_inductor else torch.export.save)
        save(program, f"{folder}/step.pt2")
        torch.save(input_ids, f"{folder}/prompt.pt")
        arguments = [folder, str(max_new_tokens), "packaged" if session.is_inductor else "saved"]
        ended = subprocess.run([sys.executable, "-c", DECODER, *arguments], capture_output=True, errors="replace")
        if ended.returncode:
            last_line = ended.stderr.strip().rpartition("\n")[2]
            raise RuntimeError(f"the process that loaded the step ended with {ended.returncode}: {last_line}")
        return torch.load(f"{folder}/output.pt")


def compile_cache(fixture: Fixture) -> Iterator[Part]:
    if fixture.specimen.device != "cpu":
        raise Refused("its first process is a fork, which cannot use a GPU")
    if has_beams(fixture):
        raise Refused("generate() does not compile beam search")
    rules = (*COMPILED.rules, _was_inductor, _compiles_nothing)
    loaded = replace(COMPILED, steps=(Step(compiled_elsewhere),), rules=rules, is_opaque=True)
    calls = given_calls(fixture) or [Call(fixture.prompt(), FEW_TOKENS)]
    yield Part("loaded_artifacts", calls, drivers=(*UNCOMPILED, loaded))


@contextmanager
def compiled_elsewhere(_session: Session) -> Iterator[None]:
    """A fork makes the call first, and saves what it compiled. This process has compiled nothing, and loads that."""
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "artifacts")
        if not (fork := os.fork()):
            try:
                torch.set_num_threads(1)  # a fork has none of its parent's threads
                with empty_compiler_caches():
                    yield
                    if artifacts := torch.compiler.save_cache_artifacts():
                        saved.write_bytes(artifacts[0])
            finally:
                os._exit(0)
        os.waitpid(fork, 0)
        with empty_compiler_caches():
            if saved.exists():  # otherwise the fork failed, as this process now will
                torch.compiler.load_cache_artifacts(saved.read_bytes())
            yield


def _was_inductor(seen: Observation) -> None:
    """Other backends still make the call, so that their failures are found, but a pass with one proves nothing."""
    if seen.stage != "inductor":
        raise Refused("only Inductor makes such artifacts")


def _compiles_nothing(seen: Observation) -> Violation | None:
    if seen.counts is None or (found := graphs_from_cache()) >= seen.counts.graphs:
        return None
    message = f"only {found} of {seen.counts.graphs} graphs came from the loaded artifacts"
    hits = "torch._dynamo.utils.counters['inductor']['fxgraph_cache_hit']"
    return Violation("recompile", "new_graph", message, f"assert {hits} >= len(graphs), 'the last call compiled again'")
