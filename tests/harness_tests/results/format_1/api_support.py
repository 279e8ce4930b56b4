import compilezoo

assert compilezoo.support("llama").supported

led = compilezoo.support("LEDForConditionalGeneration")
assert not led.supported and led.failure.kind == "mismatch"
print(led.reason)

for each in compilezoo.architectures(kind="encoder-decoder", supported=False, disagrees=True):
    print(each.architecture, each.reason)
