"""From each party's table to inputs whose rows agree. After this, parties speak only in row numbers."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from pydantic import Field
from torch import Tensor

from colonnade.alignment import align_rows
from colonnade.alignment.capacity import declared_capacities
from colonnade.errors import DataError
from colonnade.job import Job
from colonnade.job.section import Section
from colonnade.job.training import Training
from colonnade.models.tabular import default_epochs
from colonnade.network.meeting import Seat
from colonnade.split.holdout import FEWEST_ROWS, Rows, arrange
from colonnade.split.partner import receive_permutation
from colonnade.split.plan import Plan
from colonnade.tables.encoding import SAMPLE_ROWS, Encoder
from colonnade.tables.table import Table

_ROWS_PER_CHUNK = 50_000


class Start(Section):
    model_id: str = Field(pattern="^[0-9a-f]{32}$")
    """Random, and the same after a resume. It ties the parties' saved parts together."""
    plan: Plan


@dataclass(frozen=True)
class Prepared:
    table: Table
    rows: Rows
    """The table's row for each row number."""
    spare: Rows
    start: Start
    encoder: Encoder
    inputs: Tensor


def prepare(
    seat: Seat, job: Job, table: Table, training: Training, model_id: str, cluster: str | None
) -> Prepared:
    """The label holder's `training` and `model_id` are the ones that count."""
    common = align_rows(seat, table.ids, declared_capacities(job), cluster=cluster)
    if len(common) < FEWEST_ROWS:
        raise DataError(
            f"{table.source} has {len(common) or 'no'} rows in common with the other parties' files, and "
            f"training needs at least {FEWEST_ROWS}. Check that all use the same ID column and spell IDs "
            "alike (007 is not 7). Run `colonnade check JOB` to see how the IDs differ."
        )
    if seat.is_hub:
        arrangement = arrange(table, common, job.holdout, training.seed)
        order, spare, sizes = arrangement.order, arrangement.spare, arrangement.sizes
        epochs = training.epochs or default_epochs(sizes.training, training.batch_size)
        start = Start(model_id=model_id, plan=Plan(sizes=sizes, training=training, epochs=epochs))
        for channel in seat.channels.values():
            channel.send_record("start", start)
            channel.send("arrangement", order.astype(np.int32))
    else:
        start = seat.to_hub.receive_record("start", Start)
        if start.plan.sizes.total != len(common):
            raise seat.to_hub.violation("a plan for other rows than the common ones")
        order, spare = receive_permutation(seat.to_hub, "arrangement", len(common)), np.empty(0, np.int64)
    rows = common[order]
    encoder = fit_encoder(table.features, rows[: start.plan.sizes.training])
    return Prepared(table, rows, spare, start, encoder, encode(encoder, table.features, rows))


def fit_encoder(features: pl.DataFrame, shuffled_rows: Rows) -> Encoder:
    return Encoder.fit(features[shuffled_rows[:SAMPLE_ROWS]] if features.width else features)


def encode(encoder: Encoder, features: pl.DataFrame, rows: Rows) -> Tensor:
    """In pieces, which share the cores, so that a large table is never copied whole."""
    inputs = np.empty((len(rows), encoder.width), np.float32)

    def write(start: int) -> None:
        piece = slice(start, start + _ROWS_PER_CHUNK)
        inputs[piece] = encoder.transform(features[rows[piece]])

    starts = range(0, len(rows) if encoder.width else 0, _ROWS_PER_CHUNK)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        # A request to `serve` is too small to wait for a thread.
        list((pool.map if len(starts) > 1 else map)(write, starts))
    return torch.from_numpy(inputs)
