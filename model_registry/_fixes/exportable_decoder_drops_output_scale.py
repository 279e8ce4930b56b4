import unittest

import torch

from transformers import T5Config, T5ForConditionalGeneration
from transformers.integrations.executorch import Seq2SeqLMDecoderExportableModuleWithStaticCache


class ExportableDecoderScaleTest(unittest.TestCase):
    @torch.no_grad()
    def test_logits_are_those_of_the_model(self):
        sizes = {"vocab_size": 16, "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
        source, start = torch.tensor([[3, 4, 5]]), torch.tensor([[0]])
        for tied in (False, True):
            torch.manual_seed(0)
            model = T5ForConditionalGeneration(T5Config(tie_word_embeddings=tied, **sizes)).eval()
            expected = model(input_ids=source, decoder_input_ids=start)

            decoder = Seq2SeqLMDecoderExportableModuleWithStaticCache(model, max_static_cache_length=4, batch_size=1)
            logits = decoder(start, expected.encoder_last_hidden_state, torch.tensor([0]))
            torch.testing.assert_close(logits, expected.logits)
