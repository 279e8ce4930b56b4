"""What a caller puts around generate(): grad modes, autocast, train(), torch.compile(model) and PEFT."""

from collections.abc import Iterator
from functools import partial

from compilezoo.compat.features import Refused, need_package
from compilezoo.engine.calls import Call, Context, NotOffered, Part
from compilezoo.engine.extras import PeftMethod
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.trace import ModelRaised
from compilezoo.scenarios.needs import if_offered, need_one_loop, need_own_prompt, text_alone
from compilezoo.scenarios.prompts import take_rows
from compilezoo.terms import PATHS

_NEW_TOKENS = 4
_ADAPTERS: dict[str, PeftMethod] = {
    "lora": "Lora",
    "prompt_tuning": "PromptTuning",
    "prompt_tuning_unpadded": "PromptTuning",
    "prefix_tuning": "PrefixTuning",
}


def context(fixture: Fixture) -> Iterator[Part | NotOffered]:
    plain = Call(fixture.prompt())
    # What a model keeps from its first call was made in that call's mode, and meets another in the second.
    yield Part("inference_mode_first", [plain.varied(inference_mode=True), plain])
    yield Part("autocast_first", [autocast := Call(plain.inputs, autocast=True), plain])
    yield Part("no_grad_first", [plain, autocast.varied(inference_mode=True)])

    # Routers and batch norms work differently in training, so that mode is its own reference.
    training = Context(training=True)
    yield Part("training", [plain], training, reference_context=training)
    yield Part("checkpointing", [plain], Context(training=True, checkpointing=True), reference_context=training)

    def compiled_model(name: str) -> Part:
        need_one_loop(fixture)
        return Part(name, [plain], Context(compiled="model"), paths=PATHS[1:])

    yield if_offered("compiled_model", compiled_model)
    for name, method in _ADAPTERS.items():
        yield if_offered(name, partial(_adapted, fixture, method))


def _adapted(fixture: Fixture, method: PeftMethod, name: str) -> Part:
    """A learned prefix is a filled cache, so the default cache is the reference of every adapter."""
    need_own_prompt(fixture)
    need_package("peft")
    prompt, adapted = fixture.prompt(), Context(peft=method)
    if method != "Lora":  # PEFT embeds the prompt itself, and would lose the placeholders of media
        prompt = text_alone(fixture)
    if name.endswith("unpadded"):
        prompt = take_rows(prompt, [1])
    call = Call(prompt, _NEW_TOKENS)
    try:
        fixture.references.run(fixture.specimen, call, "default_cache", adapted)
    except ModelRaised as raised:
        raise Refused("PEFT does not wrap it, even with the default cache") from raised
    return Part(name, [call], adapted, adapted, reference_caches=("default_cache",), paths=PATHS[1:])
