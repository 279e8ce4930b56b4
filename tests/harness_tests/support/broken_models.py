"""A one-layer Llama with one planted fault per class. Faults that need a memory across processes use a folder."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch
from torch._subclasses.fake_tensor import is_fake
from transformers import LlamaForCausalLM, MistralForCausalLM
from transformers.activations import QuickGELUActivation

from compilezoo.compat.caches import find_cache, is_static


def scratch():
    return Path(os.environ["BROKEN_MODELS_SCRATCH"])


class Healthy(LlamaForCausalLM):
    def __init__(self, config):
        super().__init__(config)
        self.calls = 0
        self.lm_head.register_forward_hook(self._hook)

    def _hook(self, _module, _inputs, logits):
        return self.on_logits(logits)

    def on_logits(self, logits):
        """Runs inside the compiled step."""
        return logits

    def on_decode(self, inputs, static):
        """Runs before each cached decode step, outside the compiled code."""

    def generate(self, **options):
        self.calls += 1
        return super().generate(**options)

    def prepare_inputs_for_generation(self, input_ids, **kwargs):
        inputs = super().prepare_inputs_for_generation(input_ids, **kwargs)
        cache = find_cache(inputs.values())
        if cache is not None and inputs["input_ids"].shape[1] == 1:
            self.on_decode(inputs, is_static(cache))
        return inputs


def shift(inputs, by):
    inputs["position_ids"] = inputs["position_ids"] + by


class WrongStaticCache(Healthy):
    def on_decode(self, inputs, static):
        shift(inputs, int(static))


class WrongDynamicCache(Healthy):
    def on_decode(self, inputs, static):
        shift(inputs, int(not static))


class WrongBothCaches(Healthy):
    def on_decode(self, inputs, static):
        shift(inputs, 2 if static else 1)


class WrongOnSecondCall(Healthy):
    def on_decode(self, inputs, static):
        shift(inputs, int(static and self.calls == 2))


class WrongAfterLongPrompt(Healthy):
    def on_decode(self, inputs, static):
        shift(inputs, int(static and inputs["position_ids"].max() > 18))


class IgnoresPadding(Healthy):
    def on_decode(self, inputs, static):
        if static:
            inputs["attention_mask"][..., :4] = True


class SlightlyWrongUnderDynamo(Healthy):
    def on_logits(self, logits):
        return logits * 1.001 if torch.compiler.is_compiling() else logits


class NanWhenCompiled(Healthy):
    def on_logits(self, logits):
        return logits * torch.nan if torch.compiler.is_compiling() else logits


@torch.compiler.allow_in_graph
def wrong_when_traced(logits):
    """Dynamo leaves this call in the graph; AOTAutograd traces into it, with fake tensors."""
    return logits * 1.01 if is_fake(logits) else logits


class WrongUnderAot(Healthy):
    def on_logits(self, logits):
        return wrong_when_traced(logits)


@torch.library.custom_op("broken_models::copy", mutates_args=())
def copy(logits: torch.Tensor) -> torch.Tensor:
    return logits.clone()


copy.register_fake(torch.empty_like)


class WrongUnderInductor(Healthy):
    def __init__(self, config):
        from torch._inductor.lowering import mul, register_lowering

        super().__init__(config)
        register_lowering(torch.ops.broken_models.copy)(lambda logits: mul(logits, 1.01))

    def on_logits(self, logits):
        return copy(logits)


class WrongInCppWrapper(Healthy):
    def __init__(self, config):
        from torch._inductor import config as inductor
        from torch._inductor.lowering import mul, register_lowering

        super().__init__(config)
        register_lowering(torch.ops.broken_models.copy)(lambda logits: mul(logits, 1 + inductor.cpp_wrapper / 100))

    def on_logits(self, logits):
        return copy(copy(logits))  # another graph than WrongUnderInductor's, or they would share Inductor's cache


class BreaksGraph(Healthy):
    def on_logits(self, logits):
        if logits.sum() > 1e9:
            return -logits
        return logits


class ReadsScalar(Healthy):
    def on_logits(self, logits):
        return logits + 0 * logits.argmax().item()


class RecompilesEveryStep(Healthy):
    phase = ""

    def on_decode(self, inputs, static):
        self.phase += "."

    def on_logits(self, logits):
        return logits + 0 * len(self.phase)


class CompilesTwice(RecompilesEveryStep):
    def on_decode(self, inputs, static):
        self.phase = "late" if inputs["position_ids"].max() > 8 else "early"


class RecompilesOnSecondCall(RecompilesEveryStep):
    def on_decode(self, inputs, static):
        self.phase = f"call {self.calls}"


class NeverCompiles(Healthy):
    def get_compiled_call(self, compile_config):
        return self.__call__


class CompilesOnlyTheFirstCall(Healthy):
    def get_compiled_call(self, compile_config):
        return super().get_compiled_call(compile_config) if self.calls == 1 else self.__call__


class Raises(Healthy):
    def on_decode(self, inputs, static):
        if static:
            raise KeyError("no slot \x1b[31m")


class Segfaults(Healthy):
    def on_decode(self, inputs, static):
        if static:
            ctypes.string_at(0)


class SegfaultsWhenCompiled(Healthy):
    def get_compiled_call(self, compile_config):
        ctypes.string_at(0)


class Hangs(Healthy):
    def on_decode(self, inputs, static):
        if static:
            stray = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
            for pid in (os.getppid(), stray.pid, os.getpid()):
                (scratch() / f"{pid}.{'server' if pid == os.getppid() else 'pid'}").touch()
            time.sleep(600)


class Leaks(Healthy):
    """After the long prompt only, since filling the memory takes seconds."""

    def on_decode(self, inputs, static):
        hoard, leaks = [], static and inputs["position_ids"].max() > 18
        while leaks and len(hoard) < 100:  # bounded at 4 GB, should the watchdog fail
            hoard.append(torch.ones(10_000_000))
            time.sleep(0.02)


class AsksForTooMuch(Healthy):
    def on_decode(self, inputs, static):
        if static:
            torch.empty(2**58)


class KillsTheServer(Healthy):
    def on_decode(self, inputs, static):
        os.kill(os.getppid(), signal.SIGKILL)


def is_among_the_first_processes(model):
    folder = scratch() / type(model).__name__
    folder.mkdir(exist_ok=True)
    (folder / str(os.getpid())).touch()
    return len(list(folder.iterdir())) <= model.times


class FailsOnce(SlightlyWrongUnderDynamo):
    """Wrong in the first `times` processes that compile it."""

    times = 1
    is_wrong = False

    def get_compiled_call(self, compile_config):
        self.is_wrong = is_among_the_first_processes(self)
        return super().get_compiled_call(compile_config)

    def on_logits(self, logits):
        return super().on_logits(logits) if self.is_wrong else logits


class CacheFailsOnce(Healthy):
    """Wrong in the first `times` processes that give it a static cache."""

    times = 1

    def on_decode(self, inputs, static):
        shift(inputs, int(static and is_among_the_first_processes(self)))


class CacheFailsTwice(CacheFailsOnce):
    times = 2


class IgnoresItsCache(Healthy):
    def __init__(self, config):
        super().__init__(config)
        self.model.layers[0].self_attn.o_proj.register_forward_hook(lambda _module, _inputs, output: output * 0)


class NanEvenEagerly(Healthy):
    def on_logits(self, logits):
        return logits * torch.nan


class RaisesEvenEagerly(Healthy):
    def on_logits(self, logits):
        raise ValueError("bad sizes")


class SegfaultsEvenEagerly(Healthy):
    def on_logits(self, logits):
        ctypes.string_at(0)


class WrongWhenSliding(MistralForCausalLM):
    def prepare_inputs_for_generation(self, input_ids, **kwargs):
        inputs = super().prepare_inputs_for_generation(input_ids, **kwargs)
        if self.config.sliding_window and is_static(find_cache(inputs.values())):
            inputs["position_ids"] = inputs["position_ids"] * 2
        return inputs


class HasADeadLayer(LlamaForCausalLM):
    """The cache as a whole shows in the logits, so the check accepts it; the last layer's share does not."""

    def __init__(self, config):
        super().__init__(config)
        self.model.layers[-1].self_attn.o_proj.register_forward_hook(lambda _module, _inputs, output: output * 0)


class NanWithStaticCache(Healthy):
    is_static = False

    def on_decode(self, inputs, static):
        self.is_static = static

    def on_logits(self, logits):
        return logits * torch.nan if self.is_static else logits


class WrongTwice(WrongStaticCache, SlightlyWrongUnderDynamo):
    pass


class WrongAndBreaksGraph(WrongStaticCache, BreaksGraph):
    pass


class IgnoresStaticCache(Healthy):
    def generate(self, cache_implementation=None, **options):
        return super().generate(**options)


class SegfaultsAfterShortPrompts(Healthy):
    def on_decode(self, inputs, static):
        if static and inputs["position_ids"].max() < 8:
            ctypes.string_at(0)


class RaisesBytes(Healthy):
    def on_decode(self, inputs, static):
        if static:
            raise ValueError(os.fsdecode(b"no file \xff"))


class CallsOnlyWhenTraced(Healthy):
    def on_logits(self, logits):
        return logits + 0 * QuickGELUActivation.forward(self, logits) if torch.compiler.is_compiling() else logits


class Spins(Healthy):
    """On one path only, since each would take the whole time limit."""

    is_compiled = False

    def get_compiled_call(self, compile_config):
        self.is_compiled = True
        return super().get_compiled_call(compile_config)

    def on_decode(self, inputs, static):
        while static and self.calls == 2 and not self.is_compiled:
            pass


class Dawdles(Healthy):
    """For a second of CPU time in each part."""

    def generate(self, **options):
        end = time.process_time() + (self.calls == 0 and options.get("cache_implementation") == "static")
        while time.process_time() < end:
            pass
        return super().generate(**options)


class Naps(Healthy):
    def on_decode(self, inputs, static):
        time.sleep(0.2 * (static and self.calls == 2))
