"""The scenario `life`: Hypothesis draws what a server or a training loop does with one model, call after call."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from hypothesis import strategies as st

from compilezoo.catalogue.layouts import EVENTS, Event, Life
from compilezoo.engine.calls import Call, Part, Search
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.steps import Step
from compilezoo.scenarios.conversations import Turn, conversation, of_rows, of_three_rows
from compilezoo.scenarios.needs import need_cache, need_own_prompt, need_reusable_cache
from compilezoo.scenarios.own_caches import OwnCache, copy_first_cache, drop_last_token, own_cache, reset_cache
from compilezoo.scenarios.state import meanwhile
from compilezoo.scenarios.training import change_weights
from compilezoo.specimens.media import BATCH

_NAME = "drawn_lives"
_LONGEST = 8  # calls
_ANSWERED = 3
_TURNS = 3
_ROOM = 48
_ROWS: dict[Event, tuple[int, ...]] = {"one_row": (1,), "three_rows": (0, 1, 2)}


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
    """Each event is one call. An event with no conversation to work on starts one."""

    fixture: Fixture
    cache: OwnCache
    calls: list[Call] = field(default_factory=list)
    held: dict[int, _Conversation] = field(default_factory=dict)  # by number, the one that has waited longest first
    trainings: tuple[Step, ...] = ()

    def serve(self, event: Event) -> None:
        fresh = len(self.calls)  # no conversation has that number yet
        waiting = ((number, talk) for number, talk in self.held.items() if len(talk.turns) < _TURNS)
        number, old = next(waiting, (fresh, None))
        if event == "train":
            self.held.clear()  # the caches hold what the old weights computed
            self.trainings += (Step(change_weights),)
            self._call(fresh, _Conversation(0, (0, 1)), Step(change_weights))
        elif old and event == "reset":  # with as many rows: `smaller_batch` is about the others
            self._call(number, _Conversation(1, old.rows), Step(reset_cache, number))
        elif old and event == "copy" and number == 0:
            self._call(fresh, old.continued(), Step(copy_first_cache, fresh))
        elif old and event == "crop" and {"sliding_layer", "recurrent_layer"}.isdisjoint(self.fixture.traits):
            self._call(number, old.continued(dropped=1), Step(drop_last_token, number))
        elif old and event in ("continue", "copy", "crop"):
            self._call(number, old.continued())
        elif event == "threads":
            self._call(fresh, _Conversation(0, (0, 1)), meanwhile(self.fixture, _ANSWERED))
        else:
            self._call(fresh, _Conversation(-1 if event == "long" else 0, _ROWS.get(event, (0, 1))))

    def _call(self, number: int, talk: _Conversation, *steps: Step) -> None:
        self.held.pop(number, None)
        self.held[number] = talk
        turn = self.fixture.once((repr(talk), self.fixture.draw), lambda: self._last_turn(talk))
        references = [replace(each, steps=self.trainings) for each in turn.references or ()]
        self.calls.append(replace(turn, references=references, steps=(*steps, self.cache.use(number))))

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
    drawn = st.lists(st.sampled_from(EVENTS), min_size=1, max_size=_LONGEST).map(tuple).map(Life)
    yield Search(_NAME, st.just(Life.parse(fixture.layout)) if fixture.layout else drawn, part_for)


def part_for(fixture: Fixture, life: Life) -> Part:
    server = _Server(fixture, own_cache(fixture, _ROOM))
    for event in life.events:
        server.serve(event)
    return Part(_NAME, server.calls)
