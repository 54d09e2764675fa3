"""A stand-in for Ray on a simulated clock, under the real trainer, coordinator, actor runtime and supervisor.

A seed decides how long each call takes, and a script who dies or freezes when. The roles do no learning. Their
weights are the list of rounds behind them, so every unroll, checkpoint and score shows where it came from.
"""

import heapq
import random
import zlib
from contextlib import closing
from functools import cache
from itertools import chain, count
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from support import small_config
from vmpo.data.records import Endings, Episodes, SampleReport, Score, TrainReport
from vmpo.envs.probe import probe
from vmpo.errors import InputError
from vmpo.runtime.actor_host import Failure
from vmpo.runtime.actor_runtime import ActorRuntime
from vmpo.system.clock import Clock
from vmpo.training.progress_bar import ProgressBar
from vmpo.training.trainer import Start, Trainer

DIED = Failure("ActorDiedError: it was killed")
_PENDING = object()
_LONGEST_RUN = 5000.0


class Sampler:
    def start(self, sizes, seed, first_env, progress):
        self.sizes, self.name, self.results, self.weights = sizes, seed.spawn_key, count(), None

    def sample(self, group, weights, progress):
        self.weights, result = self.weights if weights is None else weights, next(self.results)
        unrolls = [(self.name, result, column) for column in range(self.sizes[group])]
        report = SampleReport(0.01, {0: Endings(1)}, {(0, 0): Episodes(1, 1.0, 1)})
        return report, SimpleNamespace(unrolls=unrolls, weights=self.weights)

    def close(self):
        self.closed = True
        return True


class Learner:
    """It fails the test if a round breaks a rule."""

    def rendezvous_point(self):
        return {}

    def start(self, state, version, place, rank):
        self.replicas = {} if place is None else place
        self.replicas[rank], self.first_version = self, version
        self.weights = tuple(state["rounds"].tolist()) if state else ()
        self.loaded, self.used = [], set()
        assert len(self.weights) == version
        return "cpu", self.weights

    def load(self, parts):
        if lost := frozenset(ticket for ticket, handle, _ in parts if handle.actor.node_lost):
            return lost
        self.loaded.append(
            [(handle.value.weights, each) for _, handle, part in parts for each in handle.value.unrolls[part]]
        )
        return frozenset()

    def unload(self):
        self.loaded.pop()

    def train(self, progress):
        shares = [each.loaded[len(self.weights) - self.first_version] for _, each in sorted(self.replicas.items())]
        sizes = [len(share) / self.config.batch.t_target for share in shares]
        assert len(sizes) == self.config.learner.replicas
        assert max(sizes) - min(sizes) in (0, 1)
        weights, unrolls = zip(*chain(*shares), strict=True)
        assert len(set(unrolls) - self.used) == len(unrolls) == self.config.batch.round_unrolls
        most = self.config.sync.max_lag if self.config.sync.mode == "async" else 0
        for each in weights:
            assert each == self.weights[: len(each)], "these weights are of rounds that were lost"
            assert len(self.weights) - len(each) <= most
        self.used.update(unrolls)
        self.weights += (zlib.crc32(repr(unrolls).encode()),)
        metrics = {
            "loss/value": 0.0,
            "test/round": self.weights[-1],
            "test/lag": len(self.weights) - 1 - min(map(len, weights)),
        }
        return TrainReport(len(unrolls) * self.config.batch.unroll_length, 0.01, metrics), self.weights

    def state(self):
        return dict.fromkeys(("rounds", "agent.rounds"), np.array(self.weights, np.int64))


class Evaluator:
    def evaluate(self, weights):
        return Score((float(weights.arrays["rounds"][-1]),), (1,), 0, 0)


class Actor:
    def __init__(self, kind, config, placed_at):
        self.kind, self.role = kind, {"sampler": Sampler, "learner": Learner, "evaluator": Evaluator}[kind]()
        self.node, self.role.config = "a node", config
        self.role.placed = lambda: self.node
        self.free_at = {False: placed_at, True: placed_at}  # the learner loads in a thread of its own
        self.owed, self.answered = [], []
        self.dead = self.frozen = self.node_lost = False


class ScriptedHost:
    def __init__(self, seed=0):
        self.random, self.now, self.actors = random.Random(seed), 0.0, []
        self.seconds = lambda actor, method: 0.01 * 100 ** self.random.random()  # that a call takes
        self.wait_for_place = lambda kind: 0.0
        self.failure = lambda actor, method: None  # what a call raises
        self.avoided = []
        self._agenda, self._order, self._arrived = [], count(), []

    # The script's side.

    def at(self, moment, action):
        heapq.heappush(self._agenda, (moment, next(self._order), action))

    def living(self, kind):
        return [actor for actor in self.actors if actor.kind == kind and not actor.dead]

    def crash(self, actor, noticed_after=0.0, with_node=False):
        actor.dead, actor.node_lost = True, actor.node_lost or with_node
        for handle in actor.owed:
            self.at(self.now + noticed_after, lambda handle=handle: self._settle(handle, DIED))

    def train(self, folder, settings=None, stop=lambda: False, resumed=None, samplers_at_start=None):
        """A whole run of 12 rounds of 8 unrolls, unless `settings` say otherwise."""
        own = {"run.dir": folder, "run.total_steps": 12 * 64, "cluster.samplers": 3, "eval.every_steps": 0}
        self.config = config = small_config(settings=own | (settings or {}))
        folder.mkdir(exist_ok=True)
        with patch("time.monotonic", lambda: self.now), patch("os.fsync"):
            self.clock = Clock()
            runtime = ActorRuntime(config, self, self.clock, samplers_at_start or config.cluster.samplers)
            with closing(runtime):
                start = Start(config, _spaces(), "", resumed, number=1 + bool(resumed))
                Trainer(start, runtime, ProgressBar(config, quiet=True), self.clock).run(stop)
        return folder

    # The product's side: `vmpo.runtime.actor_host.Host`.

    def spawn(self, role):
        self.actors.append(Actor(role, self.config, self.now + self.wait_for_place(role)))
        return self.actors[-1]

    def call(self, actor, method, *arguments):
        pair = method in ("sample", "train") or (method, actor.kind) == ("start", "learner")
        handles = [SimpleNamespace(actor=actor, value=_PENDING, label=None) for _ in range(1 + pair)]

        def answer():
            if actor.dead or actor.frozen:
                return
            if any(each.value is _PENDING for each in arguments if isinstance(each, SimpleNamespace)):
                return self.at(self.now + 0.1, answer)  # a call waits for its arguments
            values = [each.value if isinstance(each, SimpleNamespace) else each for each in arguments]
            failed = next((each for each in values if isinstance(each, Failure)), None)
            failure = failed or self.failure(actor, method)
            returned = failure or getattr(actor.role, method)(*values)
            actor.answered.append(method)
            for handle, value in zip(handles, returned if pair and not failure else [returned] * 2, strict=False):
                self._settle(handle, value)

        actor.owed += handles
        if actor.dead:
            self.crash(actor)
        thread = method in ("load", "unload")
        actor.free_at[thread] = max(actor.free_at[thread], self.now) + self.seconds(actor, method)
        self.at(actor.free_at[thread], answer)
        return handles if pair else handles[0]

    def watch(self, handle, label):
        handle.label = label

    def answers(self, seconds):
        self._run_until(lambda: self._arrived, seconds)
        self._run_until(lambda: False, self.random.choice([0.001, 0.001, 0.3]))  # a busy driver hears several at once
        arrived, self._arrived = self._arrived, []
        self.random.shuffle(arrived)
        return iter(arrived)

    def fetch(self, handle, seconds):
        self._run_until(lambda: handle.value is not _PENDING, seconds)
        return Failure("GetTimeoutError") if handle.value is _PENDING else handle.value

    def kill(self, actor):
        self.crash(actor)

    def check_node(self, report):
        if report == "an old node":
            raise InputError("it has another mujoco")

    def avoid(self, report):
        self.avoided.append(report)

    def shortage(self):
        return "The script has no room"

    def _settle(self, handle, value):
        if handle.value is _PENDING:
            handle.value = value
            if handle.label is not None:
                self._arrived.append((handle.label, value))

    def _run_until(self, done, seconds):
        deadline = self.now + seconds
        assert deadline < _LONGEST_RUN, "the run is stuck"
        while not done() and self._agenda and self._agenda[0][0] <= deadline:
            moment, _, action = heapq.heappop(self._agenda)
            self._advance_to(moment)
            action()
        if not done():
            self._advance_to(deadline)

    def _advance_to(self, moment):
        """With the clock ticking, as its own thread would have it."""
        while self.now < moment:
            self.now = min(self.now + 0.5, moment)
            self.clock()


@cache
def _spaces():
    return probe(small_config().env)
