"""Orders cases and splits them into shards, by recorded durations."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import mean

from pydantic import BaseModel

from compilezoo.reading import read_text
from compilezoo.registry.loading import BUNDLED
from compilezoo.results.record import Shard
from compilezoo.results.result import Case, Result
from compilezoo.runner.by_products import jobs_of
from compilezoo.runner.fingerprint import digest
from compilezoo.terms import Backend

BUNDLED_DURATIONS = BUNDLED / "_durations.json"

_TYPICAL_SECONDS: dict[Backend, float] = {"none": 0.5, "eager": 1.5, "aot_eager": 2.0}
_SECONDS_TO_GENERATE_CODE = 12.0
_LEAST_SECONDS = 0.01


class Durations(BaseModel):
    seconds: dict[str, dict[str, float]] = {}  # by kind of case, then by architecture and variant

    @classmethod
    def bundled(cls) -> "Durations":
        return cls.model_validate_json(read_text(BUNDLED_DURATIONS))

    def updated(self, results: Iterable[Result]) -> "Durations":
        seconds = {kind: dict(times) for kind, times in self.seconds.items()}
        for result in results:
            seconds.setdefault(_kind(result), {})[result.name] = result.seconds
        return Durations(seconds=seconds)

    def estimate(self, cases: Sequence[Case]) -> list[float]:
        """Gives each case's recorded seconds, or else the mean of its kind, scaled by how slow its class is."""
        means = {kind: mean(times.values()) for kind, times in self.seconds.items() if any(times.values())}
        ratios: dict[str, list[float]] = defaultdict(list)
        for kind, usual in means.items():
            for name, seconds in self.seconds[kind].items():
                ratios[name].append(seconds / usual)
        scales = {name: mean(values) for name, values in ratios.items()}

        def estimate(case: Case) -> float:
            usual = means.get(_kind(case), _TYPICAL_SECONDS.get(case.backend, _SECONDS_TO_GENERATE_CODE))
            guess = usual * scales.get(case.name, 1)
            return max(self.seconds.get(_kind(case), {}).get(case.name, guess), _LEAST_SECONDS)

        return [estimate(case) for case in cases]


def longest_first(cases: Sequence[Case], durations: Durations) -> list[Case]:
    """Puts the longest cases first, so that the workers end together."""
    seconds = dict(zip((case.key for case in cases), durations.estimate(cases), strict=True))
    return sorted(cases, key=lambda case: (-seconds[case.key], case.key))


def take_shard(cases: Sequence[Case], durations: Durations, index: int, count: int) -> tuple[list[Case], Shard]:
    """Each job, longest first, goes to the shard with the least work."""
    cases = longest_first(cases, durations)
    seconds = dict(zip((case.key for case in cases), durations.estimate(cases), strict=True))
    jobs = [(sum(seconds[case.key] for case in job), job) for job in jobs_of(cases)]
    shards: list[list[Case]] = [[] for _ in range(min(count, len(jobs)))]
    loads = [0.0] * len(shards)
    for load, job in sorted(jobs, key=lambda pair: -pair[0]):
        chosen = loads.index(min(loads))
        shards[chosen] += job
        loads[chosen] += load
    plan = digest([[case.key for case in shard] for shard in shards], count)
    return shards[index - 1] if index <= len(shards) else [], Shard(index=index, count=count, plan=plan)


def _kind(case: Case) -> str:
    return f"{case.scenario}-{case.device}-{case.backend}-{case.dtype}"
