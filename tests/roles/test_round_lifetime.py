"""On a GPU, `load` may reuse a freed round's memory at once, even if the updates' stream has yet to read it."""

import weakref

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from support import learner_for, pendulum, train_on
from vmpo.learning.batches import assemble
from vmpo.learning.replicas import Replicas


def test_a_rounds_tensors_live_through_its_updates_and_no_longer(monkeypatch):
    config, unrolls = pendulum("ant")
    learner, loaded, alive = learner_for(config), [], []

    def watched_assemble(*given):
        batch = assemble(*given)
        loaded.extend(map(weakref.ref, tree_leaves(batch)))
        return batch

    def watched_step(*batch):
        alive.append(all(each() is not None for each in loaded))
        return learner.update(*batch)

    # Several replicas gather into new tensors. One alone would go on with those that it loaded.
    monkeypatch.setattr(Replicas, "gather", lambda _, record: tree_map_only(torch.Tensor, torch.clone, record))
    monkeypatch.setattr("vmpo.roles.learner.assemble", watched_assemble)
    learner.step = watched_step
    train_on(learner, unrolls)
    assert alive == [True] * config.batch.t_target
    assert loaded
    assert all(each() is None for each in loaded)
