import compilezoo
from transformers import LlamaConfig, LlamaForCausalLM

config = LlamaConfig(vocab_size=200, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=4)
model = LlamaForCausalLM(config)

report = compilezoo.check(model, backend="eager")
assert report.passed, report
print(report.results[0].speed)
