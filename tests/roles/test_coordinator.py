"""The coordinator under random orders of events."""

import random
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vmpo
from vmpo.roles.coordinator import Coordinator, split_envs


def make(envs, samplers, round_size, mode, max_lag=1, pull_every=1, group_size=0):
    keys = {"env.num_envs": envs, "cluster.samplers": samplers, "batch.batch_size": round_size, "batch.t_target": 1}
    keys |= {"sync.mode": mode, "sync.max_lag": max_lag, "sync.pull_every": pull_every, "env.group_size": group_size}
    config = vmpo.load_config(None, keys)
    return Coordinator(split_envs(config), round_size, config.sync)


@st.composite
def shapes(draw, modes=("sync", "async")):
    samplers = draw(st.integers(1, 5))
    envs, round_size, mode = draw(st.integers(samplers, 40)), draw(st.integers(1, 30)), draw(st.sampled_from(modes))
    return envs, samplers, round_size, mode, draw(st.integers(0, 3)), draw(st.integers(1, 6)), draw(st.integers(0, 9))


class World:
    """Samplers and a learner that answer in a random order, with every rule checked as they go."""

    def __init__(self, coordinator, seed, fault_chance=0.0, learner_speed=1.0):
        self.tickets = []
        self.coordinator, self.random = coordinator, random.Random(seed)
        self.fault_chance, self.learner_speed = fault_chance, learner_speed
        self.flying, self.down, self.holds = {}, set(), {}
        self.version, self.life, self.made = 0, 0, 0
        self.serials = {slot: count() for slot in range(len(coordinator.groups))}
        self.used, self.rounds, self.lags, self.pulls = set(), [], [], 0
        self.max_lag = coordinator.sync.max_lag if coordinator.sync.mode == "async" else 0
        coordinator.publish(0)
        for slot in self.random.sample(list(self.serials), len(self.serials)):
            coordinator.join(slot)

    def run(self, rounds):
        for _ in range(100_000):
            if len(self.rounds) == rounds:
                return self
            self.dispatch()
            (self.fault if self.random.random() < self.fault_chance else self.answer)()
        pytest.fail("the rounds never fill")

    def dispatch(self):
        coordinator = self.coordinator
        for ticket in coordinator.tickets():
            self.tickets.append(ticket)
            assert ticket.slot not in self.flying
            assert ticket.slot not in self.down
            if ticket.pull:
                self.holds[ticket.slot], self.pulls = (self.life, self.version), self.pulls + 1
            assert self.holds[ticket.slot] == (self.life, ticket.version)  # a pull gets the newest
            self.flying[ticket.slot] = (ticket, self.life)
        if pieces := coordinator.round_to_train():
            self.check(pieces)
        coordinator.round_to_load()
        largest = max(map(max, coordinator.groups))
        assert coordinator._queued <= (self.max_lag + 1) * coordinator.round_size + largest  # back-pressure

    def check(self, pieces):
        unrolls = [unroll for piece in pieces for unroll in piece.handle[piece.start : piece.stop]]
        assert len(set(unrolls)) == len(unrolls) == self.coordinator.round_size
        assert self.used.isdisjoint(unrolls)
        assert all(unroll[0] == self.life for unroll in unrolls)
        self.used.update(unrolls)
        self.lags += [self.version - piece.version for piece in pieces]
        assert min(self.lags) >= 0
        assert max(self.lags) <= self.max_lag
        self.rounds.append(unrolls)

    def answer(self):
        coordinator = self.coordinator
        choices = [(1, self.deliver, slot) for slot in self.flying]
        choices += [(1, coordinator.finish_loading)] * bool(coordinator.loading)
        choices += [(self.learner_speed, self.publish, self.version + 1)] * bool(coordinator.training)
        choices += [(1, self.publish, self.version)] * (coordinator.version is None)
        # While any sampler lives, the rest must fill the round without waiting for those that are down.
        assert choices or len(self.down) == len(self.serials), "deadlock"
        choices += [(0.2, self.join, slot) for slot in self.down]
        _, act, *arguments = self.random.choices(choices, [choice[0] for choice in choices])[0]
        act(*arguments)

    def deliver(self, slot):
        ticket, life = self.flying.pop(slot)
        self.made += ticket.size
        group = life, slot, ticket.group, next(self.serials[slot])
        unrolls = [(*group, column) for column in range(self.coordinator.groups[slot][ticket.group])]
        assert len(unrolls) == ticket.size
        self.coordinator.deliver(slot, unrolls)

    def publish(self, version):
        self.version = version
        self.coordinator.publish(version)

    def join(self, slot):
        self.down.remove(slot)
        self.coordinator.join(slot)

    def fault(self):
        kind, slot = self.random.random(), self.random.choice(list(self.serials))
        if kind < 0.6:
            self.flying.pop(slot, None)
            self.holds.pop(slot, None)
            self.down.add(slot)
            self.coordinator.leave(slot)
        elif kind < 0.7:
            self.life, self.version = self.life + 1, max(0, self.version - self.random.randrange(3))
            self.coordinator.lose_learner()
        elif self.coordinator.loading:
            self.coordinator.finish_loading(frozenset([self.random.choice(self.coordinator.loading).ticket]))


@settings(max_examples=300)
@given(shapes(), st.integers(0, 2**31), st.sampled_from([0.0, 0.05]), st.sampled_from([0.1, 1.0, 10.0]))
def test_no_deadlock_no_unroll_twice_no_round_short_and_lag_bounded(shape, seed, fault_chance, learner_speed):
    assert len(World(make(*shape), seed, fault_chance, learner_speed).run(8).used) == 8 * shape[2]


@given(shapes(), st.integers(0, 2**31))
def test_every_unroll_is_trained_on_waiting_or_counted_as_dropped(shape, seed):
    world = World(coordinator := make(*shape), seed).run(6)
    waiting = coordinator._queued + sum(piece.size for piece in coordinator.loading + coordinator.loaded)
    assert world.made == len(world.used) + waiting + coordinator.dropped


@given(shapes(modes=["sync"]))
def test_sync_rounds_do_not_depend_on_who_is_quicker(shape):
    assert World(make(*shape), 1).run(5).rounds == World(make(*shape), 2).run(5).rounds


@pytest.mark.parametrize("samplers", [2, 3, 5, 6, 7, 12])
@pytest.mark.parametrize("group_size", [0, 512])
def test_in_sync_every_sampler_has_one_even_ticket_a_round_and_nothing_is_dropped(samplers, group_size):
    world = World(coordinator := make(1024, samplers, 512, "sync", group_size=group_size), 0).run(4)
    for version in range(4):
        tickets = [ticket for ticket in world.tickets if ticket.version == version]
        assert sorted(ticket.slot for ticket in tickets) == list(range(samplers))
        assert {ticket.size for ticket in tickets} <= {512 // samplers, 512 // samplers + 1}
    assert coordinator.dropped == 0


@given(shapes())
def test_groups_cover_the_envs_evenly(shape):
    groups = make(*shape).groups
    shares = list(map(sum, groups))
    assert sum(shares) == shape[0]
    assert max(shares) - min(shares) <= 1
    assert min(map(min, groups)) >= 1
    assert max(map(max, groups)) <= (shape[-1] or shape[2])


@given(st.integers(1, 4), st.integers(2, 8), st.integers(0, 40), st.integers(0, 5), st.sampled_from(["sync", "async"]))
def test_each_core_of_a_sampler_has_a_part_of_every_group(samplers, cores, more, group_size, mode):
    keys = {"cluster.samplers": samplers, "cluster.sampler_cores": cores, "env.group_size": group_size}
    groups = split_envs(vmpo.load_config(None, keys | {"env.num_envs": samplers * cores + more, "sync.mode": mode}))
    assert sum(map(sum, groups)) == samplers * cores + more
    assert min(map(min, groups)) >= cores


def test_async_samples_on_while_the_learner_works():
    assert max(World(make(16, 2, 16, "async", max_lag=3), 0, learner_speed=0.1).run(20).lags) == 3


def test_pull_every_spaces_out_the_pulls():
    often, seldom = (World(make(8, 2, 8, "async", 50, every), 0, learner_speed=10).run(40) for every in (1, 8))
    assert seldom.pulls < often.pulls / 3
    assert sum(seldom.lags) > sum(often.lags)
