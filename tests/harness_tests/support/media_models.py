"""Llavas with a planted fault. They stand apart, so that the forks of other tests import no image code."""

from transformers import LlavaForConditionalGeneration


class IgnoresItsImage(LlavaForConditionalGeneration):
    def __init__(self, config):
        super().__init__(config)
        self.model.multi_modal_projector.register_forward_hook(lambda _module, _inputs, output: output * 0)


class WrongOnlyWithAnImage(LlavaForConditionalGeneration):
    def generate(self, **options):
        if options.get("cache_implementation") == "static":
            options["pixel_values"] = options["pixel_values"].flip(0)
        return super().generate(**options)
