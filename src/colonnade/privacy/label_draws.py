"""Randomised labels, kept in the label holder's ledger so that repeating a job leaks no more.

A draw belongs to a data set, label column, class list, epsilon and ID. If all of them recur,
it is used again and costs nothing. Otherwise a fresh, independent draw is made, and that person's
epsilons add up. Spelling the column or the IDs another way, or reordering the classes, resets nothing.

A label that has changed keeps its draw too. Were it alone drawn again, a partner that saw the draw change
would know for certain that the label had.
"""

import io
import json
import math
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from colonnade.privacy.labels import randomise
from colonnade.privacy.ledger import Ledger
from colonnade.tables.cells import name_key

# Draws are stored as Parquet blocks: a SQLite row for each would take minutes at ten million rows.
_ROWS_PER_BLOCK = 500_000
_TABLE = """CREATE TABLE IF NOT EXISTS label_draws (data_set TEXT NOT NULL, label TEXT NOT NULL,
    classes TEXT NOT NULL, epsilon REAL NOT NULL, cumulative REAL NOT NULL, draws BLOB NOT NULL)"""
_DRAWS = {"id": pl.String(), "true": pl.Int64(), "released": pl.Int64()}


@dataclass(frozen=True)
class Release:
    labels: NDArray[np.int64]
    fresh: int
    """How many were drawn for this job."""
    changed: int
    """How many of the others have changed since they were drawn."""
    cumulative_epsilon: float
    """The most that has been spent on any one person's label in this column. It may be infinite."""


def release_labels(
    ledger: Ledger,
    data_set: str,
    column: str,
    classes: Sequence[str],
    epsilon: float,
    ids: pl.Series,
    labels: NDArray[np.int64],
) -> Release:
    """The draws are on disk before this returns, so a crash cannot lead to a second one."""
    account, kind = (data_set, name_key(column)), (json.dumps(sorted(classes)), epsilon)
    by_name = np.array(sorted(range(len(classes)), key=classes.__getitem__))
    true = by_name.argsort()[labels]
    with ledger.transaction() as connection:
        connection.execute(_TABLE)
        blocks = connection.execute(
            "SELECT classes, epsilon, cumulative, draws FROM label_draws WHERE data_set = ? AND label = ?",
            account,
        )
        reusable, charges, cumulative = [pl.DataFrame(schema=_DRAWS)], [], 0.0
        for block_classes, block_epsilon, block_cumulative, content in blocks:
            block = pl.read_parquet(content)
            charges.append(block.select("id", epsilon=pl.lit(block_epsilon, pl.Float64)))
            cumulative = max(cumulative, block_cumulative)
            if (block_classes, block_epsilon) == kind:
                reusable.append(block)
        rows, earlier = pl.DataFrame({"id": ids, "true": true}), pl.concat(reusable)
        known = rows.join(earlier, on="id", how="left", suffix="_then", maintain_order="left")
        missing = known["released"].is_null().to_numpy()
        released = known["released"].fill_null(0).to_numpy(writable=True)
        released[missing] = randomise(true[missing], len(classes), epsilon)
        fresh = rows.with_columns(released=released).filter(missing)
        if len(fresh):
            cumulative = max(cumulative, epsilon + _most_spent(charges, fresh))
        for block in fresh.iter_slices(_ROWS_PER_BLOCK):
            _insert(connection, (*account, *kind, cumulative), block)
    changed = int((known["true"] != known["true_then"]).sum())
    return Release(by_name[released], len(fresh), changed, cumulative)


def note_plain_labels(ledger: Ledger, data_set: str, column: str) -> None:
    """Training without label privacy gives labels away, and no later run can claim a bound."""
    with ledger.transaction() as connection:
        connection.execute(_TABLE)
        _insert(connection, (data_set, name_key(column), "", math.inf, math.inf), pl.DataFrame(schema=_DRAWS))


def spent_label_epsilon(ledger: Ledger, data_set: str) -> dict[str, float]:
    """The cumulative epsilon of each label column that has been trained on."""
    with ledger.transaction() as connection:
        connection.execute(_TABLE)
        query = "SELECT label, MAX(cumulative) FROM label_draws WHERE data_set = ? GROUP BY label"
        return dict(connection.execute(query, (data_set,)))


def _most_spent(charges: list[pl.DataFrame], people: pl.DataFrame) -> float:
    if not charges:
        return 0.0
    # The job's ID rules can change, so IDs that any of them would merge count as one person.
    person = pl.col("id").str.strip_chars().str.to_uppercase()
    spent = pl.concat(charges).with_columns(person).join(people.select(person), on="id", how="semi")
    spent = spent.group_by("id").sum()
    return float(spent["epsilon"].to_numpy().max(initial=0.0))


def _insert(connection: sqlite3.Connection, key: tuple[object, ...], block: pl.DataFrame) -> None:
    content = io.BytesIO()
    block.write_parquet(content)
    connection.execute("INSERT INTO label_draws VALUES (?, ?, ?, ?, ?, ?)", (*key, content.getvalue()))
