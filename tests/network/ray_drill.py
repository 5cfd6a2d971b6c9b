"""Both protocols and a grid on a two-node Ray cluster whose workers die. Run it in its own namespace."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import ray
from protocol_helpers import Tap, numbered_ids
from ray.cluster_utils import Cluster

from colonnade.alignment import align_rows
from colonnade.crosstabs.oblivious import Oblivious
from colonnade.crosstabs.protocol import Shape
from colonnade.crypto import shards
from colonnade.errors import DataError
from colonnade.lab import backdoors
from colonnade.lab.grid import load_grid
from colonnade.lab.store import Store
from colonnade.network import cluster

FOLDER = Path(sys.argv[1])
ROWS = 6000
GRID = """
datasets = ["data"]
source = "table.npz"
seeds = [0, 1]
label_epsilons = ["off"]
attacks = ["mask"]
defences = ["audit"]
training.epochs = 3
"""


def call_and_die_once(task, *args):
    """The first worker to finish each of three kinds of task is killed before it hands over its result."""
    result = task(*args)
    (FOLDER / f"node-{ray.get_runtime_context().get_node_id()}").touch()
    marker = FOLDER / f"killed{task.__name__}"
    if task.__name__ in ("_write_store", "_mask_rows", "run_remotely") and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return result


def refuse(text):
    raise DataError(text)


def both_protocols(address):
    ids = {"labels": numbered_ids(range(ROWS)), "features": numbered_ids(range(2000, ROWS + 2000))}
    shape, values = Shape((3, 5), 2, ROWS, ROWS), np.arange(ROWS)

    def role(seat):
        own, protocol = ids[seat.party], Oblivious(address)
        rows = align_rows(seat, own, cluster=address)
        if seat.is_hub:
            return rows, protocol.label_side(seat.channels["features"], shape, own, values % 2)
        return rows, protocol.feature_side(seat.to_hub, shape, own, values[:, None] % shape.cells)

    tap = Tap("labels", ["features"])
    (rows, share), (other_rows, other_share) = tap.play(role).values()
    return {
        "rows": [rows.tolist(), other_rows.tolist()],
        "table": ((share.values + other_share.values) % share.modulus).tolist(),
        "traffic": [(len(sizes), sum(sizes)) for _, sizes in sorted(tap.sizes().items())],
    }


def small_grid(address, out):
    table = np.random.default_rng(0).normal(size=(300, 4))
    np.savez(FOLDER / "table.npz", x=table, y=table.sum(1) > 0)
    (FOLDER / "grid.toml").write_text(GRID)
    return backdoors.run(load_grid(FOLDER / "grid.toml"), Store.open(FOLDER / out), None, address).rows


shards.ROWS_PER_SHARD = 2500
cluster._call = call_and_die_once
nodes = Cluster()
for _ in range(2):
    nodes.add_node(
        num_cpus=1, object_store_memory=100 << 20, include_dashboard=False, node_ip_address="127.0.0.1"
    )
outcome = {"here": both_protocols(None), "cluster": both_protocols(nodes.address)}
outcome["grids"] = [small_grid(None, "here"), small_grid(nodes.address, "cluster")]
outcome["tasks"] = list(cluster.run_tasks(abs, [-3, 2, -1], cluster=nodes.address))
try:
    list(cluster.run_tasks(refuse, ["a task's own error"], cluster=nodes.address))
except DataError as error:
    outcome["error"] = str(error)
(FOLDER / "outcome.json").write_text(json.dumps(outcome))
ray.shutdown()
