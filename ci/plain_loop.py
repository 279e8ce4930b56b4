"""The benchmark's baseline: python ci/plain_loop.py MODEL.pt...

One process checks one model after another, by the method of transformers' own test. It needs no compilezoo.
"""

import sys
from pathlib import Path

import torch
from transformers import CompileConfig

GREEDY = {"max_new_tokens": 5, "do_sample": False, "use_cache": True}


def agrees(path: Path) -> bool:
    model_class, config, generation_config, weights, prompts, arguments = torch.load(path, weights_only=False)
    model = model_class(config).eval()
    model.load_state_dict(weights)
    model.generation_config = generation_config
    torch.compiler.reset()
    compile_config = CompileConfig(fullgraph=True, dynamic=False)
    compile_config._compile_all_devices = True
    compiled = {"cache_implementation": "static", "compile_config": compile_config}
    expected, actual = (
        [model.generate(**prompt | arguments | GREEDY | options) for prompt in prompts] for options in ({}, compiled)
    )
    return all(map(torch.equal, expected, actual))


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        try:
            verdict = "equal tokens" if agrees(path) else "other tokens"
        except Exception as error:
            verdict = f"raised {type(error).__name__}"
        print(f"{path.stem}: {verdict}", flush=True)
