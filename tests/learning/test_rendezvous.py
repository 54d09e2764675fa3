"""Where a replica listens. One is enough to show that; test_replicas.py and test_cluster.py have several."""

import os
from unittest.mock import patch

import psutil
import pytest
import torch

from vmpo.learning.rendezvous import Rendezvous

CPU = torch.device("cpu")
NODE = "127.0.0.2"  # it stands for Ray's address, which is not its interface's first


def listening():
    return {each.laddr for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN}


@pytest.fixture
def opened():
    before = listening()
    with patch.dict(os.environ, RES_OPTIONS="attempts:0"):  # the store would ask a name server about loopback
        yield lambda: listening() - before
    torch.distributed.destroy_process_group()


def test_across_nodes_only_rays_address_is_bound_and_the_store_closes(opened):
    rendezvous = Rendezvous(NODE)
    place = rendezvous.open()
    assert opened() == {place}
    rendezvous.join(place, 0, 1, CPU)
    assert place not in opened()
    assert {address.ip for address in opened()} == {NODE}
    store = torch.distributed.group.WORLD.get_group_store()
    store.set("later", "NCCL still has its connection")
    assert store.check(["later"])


def test_across_nodes_the_user_may_name_another_interface(opened):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rendezvous = Rendezvous(NODE)
    rendezvous.join(rendezvous.open(), 0, 1, CPU)
    assert {address.ip for address in opened()} == {"127.0.0.1"}


def test_on_one_node_only_loopback_is_bound_whatever_the_site_has_chosen(opened, tmp_path):
    os.environ["GLOO_SOCKET_IFNAME"] = "elsewhere"
    Rendezvous(NODE).join(tmp_path / "store", 0, 1, CPU)
    assert {address.ip for address in opened()} == {"127.0.0.1"}
