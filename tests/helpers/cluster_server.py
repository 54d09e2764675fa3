"""A real multi-node Ray on this machine, in a process of its own. It obeys JSON lines on standard input."""

import json
import os
import sys
from unittest.mock import patch

from ray.cluster_utils import Cluster

# Notice a dead node in seconds. Ray's own setting takes up to a minute.
QUICK = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000, "health_check_failure_threshold": 4}

cluster, nodes = Cluster(), {}
for line in sys.stdin:
    order = json.loads(line)
    if "remove" in order:
        cluster.remove_node(nodes.pop(order["remove"]), allow_graceful=False)
        answer = {}
    else:
        head = {} if nodes else {"_system_config": QUICK, "include_dashboard": False}
        with patch.dict(os.environ, order.pop("env")):
            node = cluster.add_node(node_ip_address="127.0.0.1", object_store_memory=100 * 2**20, **head, **order)
        nodes[node.node_id] = node
        answer = {"id": node.node_id, "raylet": node.all_processes["raylet"][0].process.pid, "address": cluster.address}
        answer["temp"] = node.get_temp_dir_path()
    print("answer", json.dumps(answer), flush=True)
cluster.shutdown()
