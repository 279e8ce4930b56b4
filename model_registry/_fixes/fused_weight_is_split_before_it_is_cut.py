import tempfile
import unittest
from datetime import timedelta
from pathlib import Path

import torch

from transformers import DistributedConfig, HrmTextConfig, HrmTextForCausalLM


def tiny_model():
    torch.manual_seed(0)
    config = HrmTextConfig(
        vocab_size=96,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=4,
        head_dim=8,
        intermediate_size=40,
        H_cycles=1,
        L_cycles=1,
    )
    model = HrmTextForCausalLM(config).eval()
    # The default weights are so small that the layers hardly show in the logits
    for weight in model.parameters():
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=0.3)
    return model


@torch.no_grad()
def logits_of(model):
    return model(torch.tensor([[11, 12, 13, 14, 15]], device=model.device), use_cache=False).logits.cpu()


def run_rank(rank, folder):
    store = (folder / "store").as_uri()
    torch.distributed.init_process_group("gloo", store, timedelta(seconds=120), world_size=2, rank=rank)
    try:
        model = HrmTextForCausalLM.from_pretrained(folder, distributed_config=DistributedConfig(tp_size=2))
        torch.save(logits_of(model), folder / f"logits_{rank}.pt")
    finally:
        torch.distributed.destroy_process_group()


class ShardedFusedWeightTest(unittest.TestCase):
    def test_each_rank_loads_its_share_of_every_fused_projection(self):
        model = tiny_model()
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            model.save_pretrained(folder)
            torch.multiprocessing.spawn(run_rank, args=(folder,), nprocs=2)
            for rank in range(2):
                split = torch.load(folder / f"logits_{rank}.pt")
                torch.testing.assert_close(split, logits_of(model), rtol=1e-4, atol=1e-4)
