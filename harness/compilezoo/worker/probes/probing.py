"""Runs all the probes on one class."""

from compilezoo.engine.fixture import Fixture
from compilezoo.protocol.probes import Probed, Work
from compilezoo.worker.probes.outputs import observe_outputs
from compilezoo.worker.probes.work import count_work


def probe(fixture: Fixture) -> Probed:
    outputs = observe_outputs(fixture)
    work, gaps = {}, {}
    for path, counted in count_work(fixture):
        if isinstance(counted, Work):
            work[path] = counted
        else:
            gaps[path] = counted
    return Probed(outputs=outputs, work=work, gaps=gaps)
