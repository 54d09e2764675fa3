"""The coordinator: a pure state machine that says who samples, with which version, and when a round is full.

A round moves from the queue through `loading` and `loaded` to `training`, and is trained by the
learner whose version is its number.

Weight pulls are decided here: `_sync_tickets` or `_async_tickets` picks a ticket's version, and `tickets` has the
sampler pull if it holds another.
"""

from collections import deque
from dataclasses import dataclass, field
from itertools import accumulate, count, pairwise
from typing import Any, NamedTuple

from vmpo.config import Config, SyncConfig
from vmpo.data.partition import cut_off, divide
from vmpo.data.records import Piece


def split_envs(config: Config) -> list[list[int]]:
    """The size of each group of each sampler's slot. A sampler with several cores divides each group among them."""
    envs, slots, cores = config.env.num_envs, config.cluster.samplers, config.cluster.sampler_cores or 1
    share = -(-config.batch.round_unrolls // slots)
    limit = config.env.group_size * cores or share
    if config.sync.mode == "sync":  # a larger group would leave some samplers nothing to do
        limit = min(limit, share)
    groups = -(-envs // (slots * limit))
    if cores > 1:
        groups = min(groups, envs // (slots * cores))
    # The envs are dealt in turns, so that the slots' first groups add up to as many as their second groups do.
    turns = list(pairwise(accumulate(divide(envs, groups), initial=0)))
    sizes = (
        [len(range(first + (slot - first) % slots, last, slots)) for first, last in turns] for slot in range(slots)
    )
    return [list(filter(None, own)) for own in sizes]


class Ticket(NamedTuple):
    """An order to a sampler: step this group, and send its unrolls."""

    number: int
    slot: int
    group: int
    size: int
    version: int
    pull: bool = False  # fetch the newest weights first


@dataclass
class _Sampler:
    version: int | None = None
    results_since_look: int = 0
    next_group: int = 0
    planned: deque[Ticket] = field(default_factory=deque)


class Coordinator:
    def __init__(self, groups: list[list[int]], round_size: int, sync: SyncConfig) -> None:
        self.groups, self.round_size, self.sync = groups, round_size, sync
        self.version: int | None = None  # None while there is no learner
        self.dropped = 0
        self.loading: list[Piece] = []
        self.loaded: list[Piece] = []
        self.training: list[Piece] = []
        self._samplers: dict[int, _Sampler] = {}
        self._idle: dict[int, _Sampler] = {}
        self._flying: dict[int, Ticket] = {}  # by slot. The result of a busy slot that is not here is discarded
        self._queue: deque[Piece] = deque()
        self._queued = 0  # unrolls in the queue
        self._promised = 0  # unrolls planned or in flight
        self._numbers = count()
        self._last_planned = -1

    @property
    def alive(self) -> int:
        return len(self._samplers)

    def join(self, slot: int) -> None:
        self._samplers[slot] = self._idle[slot] = _Sampler()

    def leave(self, slot: int) -> bool:
        """Remove a sampler, and release its pending work to the others. Returns whether it had joined."""
        if slot not in self._samplers:
            return False
        self._idle.pop(slot, None)
        owed = list(self._samplers.pop(slot).planned)
        if slot in self._flying:
            owed.append(self._flying.pop(slot))
        self._promised -= sum(ticket.size for ticket in owed)
        return True

    def publish(self, version: int) -> None:
        """The learner has started, or has finished a round."""
        self.version, self.training = version, []

    def lose_learner(self) -> None:
        """Discard all pending work and make every sampler pull, since the next learner may have older weights."""
        self.dropped += sum(piece.size for piece in (*self.training, *self.loaded, *self.loading, *self._queue))
        self.dropped += sum(ticket.size for ticket in self._flying.values())
        self.version, self._queued, self._promised = None, 0, 0
        self.training, self.loaded, self.loading = [], [], []
        self._queue.clear()
        self._flying.clear()
        for sampler in self._samplers.values():
            sampler.version = None
            sampler.planned.clear()

    def tickets(self) -> list[Ticket]:
        """A ticket for every idle sampler that may start now."""
        if self.version is None:
            return []
        issued = (self._sync_tickets if self.sync.mode == "sync" else self._async_tickets)(self.version)
        for index, ticket in enumerate(issued):
            sampler = self._idle.pop(ticket.slot)
            issued[index] = self._flying[ticket.slot] = ticket._replace(pull=ticket.version != sampler.version)
            sampler.version = ticket.version
        return issued

    def deliver(self, slot: int, handle: Any) -> None:
        """A sampler has finished its ticket. Unrolls that would be too stale are dropped."""
        self._idle[slot] = self._samplers[slot]
        if (ticket := self._flying.pop(slot, None)) is None:
            return
        self._promised -= ticket.size
        # In sync, surplus unrolls are dropped later, once the round has been sorted into its fixed order.
        kept = ticket.size if self.sync.mode == "sync" else min(ticket.size, max(self._room(ticket.version), 0))
        self.dropped += ticket.size - kept
        if kept:
            self._queue.append(Piece(ticket.number, handle, 0, kept, ticket.version))
            self._queued += kept

    def round_to_load(self) -> list[Piece]:
        """Exactly one round's unrolls, if they are there and the learner has room for them. Otherwise none."""
        sync = self.sync.mode == "sync"
        if self.loading or self.loaded or self._queued < self.round_size or (sync and self._promised):
            return []
        if sync:
            self._queue = deque(sorted(self._queue, key=lambda piece: piece.ticket))
        self.loading = cut_off(self._queue, self.round_size)
        self._queued -= self.round_size
        if sync:
            self.dropped += self._queued
            self._queue, self._queued = deque(), 0
        return self.loading

    def finish_loading(self, lost: frozenset[int] = frozenset()) -> None:
        """End the load. If the results of some tickets were `lost`, the others return to the queue."""
        pieces, self.loading = self.loading, []
        if not lost:
            self.loaded = pieces
            return
        self._queue = deque(piece for piece in (*pieces, *self._queue) if piece.ticket not in lost)
        queued = sum(piece.size for piece in self._queue)
        self.dropped += self.round_size + self._queued - queued
        self._queued = queued

    def round_to_train(self) -> list[Piece]:
        if self.training or not self.loaded:
            return []
        self.training, self.loaded = self.loaded, []
        return self.training

    def _room(self, version: int) -> int:
        """How many more unrolls of this version the queue can take without breaking the lag bound."""
        assert self.version is not None
        filling = self.version + bool(self.training) + bool(self.loaded) + bool(self.loading)
        return (version + self.sync.lag_bound + 1 - filling) * self.round_size - self._queued

    def _promise(self, slot: int, version: int) -> Ticket:
        """A ticket for the sampler's next group."""
        sampler, sizes = self._samplers[slot], self.groups[slot]
        ticket = Ticket(next(self._numbers), slot, sampler.next_group, sizes[sampler.next_group], version)
        sampler.next_group = (sampler.next_group + 1) % len(sizes)
        self._promised += ticket.size
        return ticket

    def _sync_tickets(self, newest: int) -> list[Ticket]:
        """Assign the whole round to the samplers in advance, so that their speeds do not affect its contents."""
        while self._samplers and self._room(newest) > self._promised:
            slot = self._last_planned = (self._last_planned + 1) % len(self.groups)
            if slot in self._samplers:
                self._samplers[slot].planned.append(self._promise(slot, newest))
        return [sampler.planned.popleft() for sampler in self._idle.values() if sampler.planned]

    def _async_tickets(self, newest: int) -> list[Ticket]:
        """A sampler keeps its weights until it is time to look for newer ones, or they would be too stale."""
        issued = []
        for slot, sampler in self._idle.items():
            if self._room(newest) <= self._promised:
                break
            ticket = self._promise(slot, newest)
            version, looks = sampler.version, sampler.results_since_look >= self.sync.pull_every
            if version is None or looks or self._room(version) < self._promised:
                version, sampler.results_since_look = newest, 0
            sampler.results_since_look += 1
            issued.append(ticket._replace(version=version))
        return issued
