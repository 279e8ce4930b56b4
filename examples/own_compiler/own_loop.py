"""A vendor's own decoding loop as a driver, with its scenario and the fault that the scenario must catch."""

import torch
import transformers

from compilezoo.compat.features import Refused
from compilezoo.engine.calls import Call, Part
from compilezoo.engine.drivers import STATIC_CACHE, Driver
from compilezoo.engine.planting import PlantedFault
from compilezoo.scenarios.needs import need_cache, need_own_prompt, text_alone


@torch.no_grad()
def decode(session, input_ids, attention_mask, max_new_tokens, **_):
    """It passes no position_ids, which is a bug wherever positions are absolute and a row is padded."""
    cache = transformers.StaticCache(config=session.model.config, max_cache_len=input_ids.shape[1] + max_new_tokens)
    fed, logits = input_ids, []
    for _ in range(max_new_tokens):
        output = session.model(input_ids=fed, attention_mask=attention_mask, past_key_values=cache, use_cache=True)
        logits.append(output.logits[:, -1])
        fed = logits[-1].argmax(dim=-1, keepdim=True)
        input_ids = torch.cat([input_ids, fed], dim=1)
        attention_mask = torch.cat([attention_mask, torch.ones_like(fed)], dim=1)
    return {"sequences": input_ids, "logits": logits}


OWN_LOOP = Driver("own_loop", generate=decode)


def own_loop(fixture):
    if fixture.has_encoder:
        raise Refused("the loop has no encoder")
    need_own_prompt(fixture)
    need_cache(fixture)
    call = Call(text_alone(fixture), options={"output_logits": True}, is_steered=False)
    yield Part("padded_batch", [call], drivers=[STATIC_CACHE, OWN_LOOP])


def _round_values(fault, update, cache, keys, values, *rest, **named):
    fault.struck = True
    return update(cache, keys, values.bfloat16().float(), *rest, **named)


static_cache_rounds = PlantedFault(transformers.StaticCache, "update", _round_values)
