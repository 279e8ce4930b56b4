"""Runs all the probes on one class."""

from compilezoo.engine.fixture import Fixture
from compilezoo.protocol.probes import Probed, Work
from compilezoo.worker.probes.outputs import observe_outputs
from compilezoo.worker.probes.work import count_work


def probe(fixture: Fixture, *, counts_work: bool) -> Probed:
    outputs, arguments = observe_outputs(fixture)
    gaps = dict.fromkeys(arguments, "no probe passes this argument")
    work = {}
    for path, counted in count_work(fixture) if counts_work else ():
        if isinstance(counted, Work):
            work[path] = counted
        else:
            gaps[path] = counted
    return Probed(outcome="pass", outputs=outputs, work=work, gaps=gaps)
