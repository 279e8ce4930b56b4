"""Small checkpoints with a tokenizer, as a user would have them in a folder."""

import torch
import transformers

from compilezoo.scenarios.tokenizer import tiny_tokenizer, word
from compilezoo.specimens.weights import redraw_weights

SIZES = {"vocab_size": 200, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64}
SIZES |= {"pad_token_id": 0, "eos_token_id": None}


def words(count, start=20):
    return " ".join(word(token) for token in range(start, start + count))


def small_model(model_class=transformers.LlamaForCausalLM, **config):
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**SIZES | config)).eval()
    redraw_weights(model, 0)
    model.generation_config.max_new_tokens = 6
    return model


def save_checkpoint(folder, model=None, chat_template=None, **generation):
    model = model or small_model()
    model.generation_config.update(**generation)
    model.save_pretrained(folder)
    tokenizer = tiny_tokenizer(model)
    tokenizer.chat_template = chat_template
    tokenizer.save_pretrained(folder)
    return folder


class WrongLate(transformers.LlamaForCausalLM):
    """With a static cache, from the twentieth position on."""

    def forward(self, input_ids=None, attention_mask=None, position_ids=None, cache=None, **others):
        output = super().forward(input_ids, attention_mask, position_ids, cache=cache, **others)
        if isinstance(cache, transformers.StaticCache):
            output.logits = torch.where(position_ids[:, -1:, None] >= 20, output.logits.flip(-1), output.logits)
        return output
