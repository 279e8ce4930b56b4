"""Makes a part's reference calls again, and sketches what each module puts out."""

from compilezoo.engine.references import run_reference
from compilezoo.engine.sketching import ModuleSketches
from compilezoo.protocol.requests import WatchRequest
from compilezoo.results.sketch import Steps
from compilezoo.worker.targets import open_target


def watch_modules(request: WatchRequest) -> Steps:
    engine, scenario = open_target(request.target).engine()
    log = ModuleSketches()
    for runs in engine.run(scenario, [request.part]):
        for run in [run for run in runs if run.references][-1:]:
            for reference in run.references:
                run_reference(run.part.specimen or engine.fixture.specimen, reference.call, run.reference, log)
    return log.sketches
