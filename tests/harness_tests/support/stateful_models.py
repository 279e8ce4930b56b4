"""Models that spoil their process, or wait to be interrupted."""

import os
import time

import torch

from broken_models import Healthy, scratch


class PoisonsItsProcess(Healthy):
    """As a device-side assert does: from then on, every operation raises."""

    def on_decode(self, inputs, static):
        def fail(*_, **__):
            raise RuntimeError("device-side assert triggered")

        if static:
            torch.nn.functional.linear = fail


class AssertsInShortPrompts(PoisonsItsProcess):
    def on_decode(self, inputs, static):
        super().on_decode(inputs, static and inputs["position_ids"].max() == 6)


class AssertsOnTheDevice(Healthy):
    def on_decode(self, inputs, static):
        if static:
            inputs["input_ids"] = inputs["input_ids"] + 10**6


class WaitsOnce(Healthy):
    def on_decode(self, inputs, static):
        if not list(scratch().glob("*.pid")):
            (scratch() / f"{os.getpid()}.pid").touch()
            time.sleep(600)
