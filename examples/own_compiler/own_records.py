"""The runner imports this module, so it imports no torch."""

from compilezoo.catalogue.scenario import Classes, Scenario

OWN_LOOP = Scenario(
    "own_loop",
    "own_loop:own_loop",
    bug="The vendor's loop decodes otherwise than generate().",
    fault="own_loop:static_cache_rounds",
    commit=Classes(uncompiled=("covering",)),
    nightly=Classes(uncompiled=("all",)),
    stages=("own_loop",),
    last_stage="own_loop",
)
