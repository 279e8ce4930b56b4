"""The scenario `life`: Hypothesis draws what a server or a training loop does with one model, call after call."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from hypothesis import strategies as st

from compilezoo.engine.calls import Call, Change, Context, Part, Search
from compilezoo.engine.fixture import Fixture
from compilezoo.protocol.layout import STEPS, Life, Step
from compilezoo.scenarios.conversations import Turn, conversation, of_rows, of_three_rows
from compilezoo.scenarios.needs import need_cache, need_own_prompt, need_reusable_cache
from compilezoo.scenarios.own_caches import own_cache
from compilezoo.specimens.media import BATCH

_NAME = "drawn_lives"
_LONGEST = 8  # calls
_ANSWERED = 3
_TURNS = 3
_ROOM = 48
_ROWS: dict[Step, tuple[int, ...]] = {"one_row": (1,), "three_rows": (0, 1, 2)}


@dataclass(frozen=True)
class _Conversation:
    prompt: int  # which of the fixture's
    rows: Sequence[int]
    turns: Sequence[Turn] = ((0, _ANSWERED),)

    def continued(self, dropped: int = 0) -> "_Conversation":
        *earlier, (asked, answered) = self.turns
        return replace(self, turns=[*earlier, (asked, answered - dropped), (len(self.turns) + 1, _ANSWERED)])


@dataclass
class _Server:
    """Each step is one call. A step with no conversation to work on starts one."""

    fixture: Fixture
    calls: list[Call] = field(default_factory=list)
    held: dict[int, _Conversation] = field(default_factory=dict)  # by cache, the one that has waited longest first
    trainings: tuple[Change, ...] = ()

    def take(self, step: Step) -> None:
        fresh = len(self.calls)  # no cache has that number yet
        cache, old = next(((cache, old) for cache, old in self.held.items() if len(old.turns) < _TURNS), (fresh, None))
        if step == "train":
            self.held.clear()  # the caches hold what the old weights computed
            self.trainings += ("change_weights",)
            self._call(fresh, _Conversation(0, (0, 1)), "change_weights")
        elif old and step == "reset":  # with as many rows: `smaller_batch` is about the others
            self._call(cache, _Conversation(1, old.rows), "reset_cache")
        elif old and step == "copy" and cache == 0:
            self._call(fresh, old.continued(), "copy_cache")
        elif old and step == "crop" and {"sliding_layer", "recurrent_layer"}.isdisjoint(self.fixture.traits):
            self._call(cache, old.continued(dropped=1), "crop_cache")
        elif old and step in ("continue", "copy", "crop"):
            self._call(cache, old.continued())
        else:
            self._call(fresh, _Conversation(-1 if step == "long" else 0, _ROWS.get(step, (0, 1))))
        if step == "threads":
            self.calls[-1] = replace(self.calls[-1], meanwhile=self.fixture.prompt(1))

    def _call(self, cache: int, talk: _Conversation, *changes: Change) -> None:
        self.held.pop(cache, None)
        self.held[cache] = talk
        turn = self.fixture.once((repr(talk), self.fixture.draw), lambda: self._last_turn(talk))
        references = [replace(each, after=self.trainings) for each in turn.references or ()]
        self.calls.append(replace(turn, references=references, after=changes, conversation=cache))

    def _last_turn(self, talk: _Conversation) -> Call:
        turn = conversation(self.fixture, self.fixture.prompt(talk.prompt), talk.turns)[-1]
        if len(talk.rows) <= BATCH:
            return of_rows(turn, talk.rows)
        other = conversation(self.fixture, self.fixture.prompt(talk.prompt, other=True), talk.turns)[-1]
        return of_three_rows(turn, other)


def lives(fixture: Fixture) -> Iterator[Search]:
    need_own_prompt(fixture)
    need_reusable_cache(fixture)
    need_cache(fixture)
    part_for(fixture, Life(("short",)))  # so that a refusal gives its own reason
    drawn = st.lists(st.sampled_from(STEPS), min_size=1, max_size=_LONGEST).map(tuple).map(Life)
    yield Search(_NAME, st.just(Life.parse(fixture.layout)) if fixture.layout else drawn, part_for)


def part_for(fixture: Fixture, life: Life) -> Part:
    server = _Server(fixture)
    for step in life.steps:
        server.take(step)
    return Part(_NAME, server.calls, Context(cache=own_cache(fixture, _ROOM)))
