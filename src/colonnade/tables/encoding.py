"""Turns a party's columns into a compact float matrix, the same way in training and ever after.

A number becomes its normal score: its rank among the training rows, on a bell curve. So units, skew
and outliers do not matter, and a value beyond the training range counts as the nearest end. A category
becomes a whole-number code. A date becomes a number, with its month, weekday and hour as categories.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from statistics import NormalDist
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from colonnade.errors import DataError
from colonnade.tables.text import spelling_keys

SAMPLE_ROWS = 200_000
MIN_COUNT = 5
"""A category or exact value seen in fewer training rows would only be memorised."""
MAX_CATEGORIES = 1000
CATEGORY_BUDGET = 32_000
"""Shared by all categorical columns, so that a wide table keeps a network of ordinary size."""
MAX_REPEATED = 128
DRIFT_BINS = 10
DATE_PARTS = ("month", "weekday", "hour")

_BELL = NormalDist()
_KNOT_RANKS = [0.0, *(_BELL.cdf(score) for score in np.linspace(-3.1, 3.1, 63)), 1.0]


@dataclass(frozen=True)
class Numbers:
    """A numeric or date column. It takes a second matrix column if training rows had blanks."""

    name: str
    knots: list[float]
    """Quantiles of the training values, rising."""
    scores: list[float]
    """What each knot becomes, with mean 0 and variance 1. Values between knots are interpolated."""
    shares: list[float]
    """Of the values that are present, those above the knot before and up to this one."""
    repeated: list[float]
    """Exact values that are far commoner than their neighbours, such as tariffs or codes for 'unknown'."""
    missing: float

    @classmethod
    def fit(cls, column: pl.Series) -> Self:
        everything = _numbers(column)
        values = np.sort(everything[~np.isnan(everything)])
        missing = 1 - len(values) / len(everything) if len(everything) else 0.0
        if not len(values):
            return cls(column.name, [0.0], [0.0], [1.0], [], missing)
        knots = np.unique(values[np.round(np.multiply(_KNOT_RANKS, len(values) - 1)).astype(int)])
        below, up_to = (np.searchsorted(values, knots, side) / len(values) for side in ("left", "right"))
        scores = np.array([_BELL.inv_cdf(rank) for rank in (below + up_to) / 2])
        scored = np.interp(values, knots, scores)
        scores = (scores - scored.mean()) / (scored.std() or 1.0)
        shares = np.diff(up_to, prepend=0.0)
        return cls(column.name, knots.tolist(), scores.tolist(), shares.tolist(), _repeated(values), missing)

    @property
    def width(self) -> int:
        return 2 if 0 < self.missing < 1 else 1

    def score(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        scored: NDArray[np.float64] = np.interp(values, self.knots, self.scores)
        return scored

    def write(self, column: pl.Series, out: NDArray[np.float32]) -> None:
        values = _numbers(column)
        blank = np.isnan(values)
        out[:, 0] = np.where(blank, 0.0, self.score(values))
        if self.width == 2:
            out[:, 1] = blank

    def drift(self, column: pl.Series) -> float:
        values = _numbers(column)
        present = values[~np.isnan(values)]
        places = np.searchsorted(self.knots, present).clip(max=len(self.knots) - 1)
        now = np.bincount(places, minlength=len(self.knots)) / len(values)
        then = np.multiply(self.shares, 1 - self.missing)
        return _stability(then, now, self.missing, 1 - len(present) / len(values))


@dataclass(frozen=True)
class Categories:
    """A text or boolean column, or one part of a date. Rare and unseen categories share the last code."""

    name: str
    part: str | None
    levels: list[str]
    """Commonest first; a level's code is its place here. A blank is the empty text."""
    shares: list[float]
    """Of the training rows, for each code."""

    @classmethod
    def fit(cls, column: pl.Series, part: str | None, limit: int) -> Self:
        counts = _texts(column, part).rename("level").value_counts(name="rows")
        counts = (
            counts.with_columns(spelling_keys(counts["level"])).group_by("level").agg(pl.col("rows").sum())
        )
        counts = counts.filter(pl.col("rows") >= MIN_COUNT)
        kept = counts.sort("rows", "level", descending=[True, False]).head(limit)
        rows = [*kept["rows"], len(column) - sum(kept["rows"])]
        return cls(column.name, part, kept["level"].to_list(), [n / max(len(column), 1) for n in rows])

    @property
    def width(self) -> int:
        return 1

    def codes(self, column: pl.Series) -> NDArray[np.int32]:
        texts = _texts(column, self.part)
        distinct = texts.unique()
        other = len(self.levels)
        codes = spelling_keys(distinct).replace_strict(
            pl.Series(self.levels, dtype=pl.String), range(other), default=other, return_dtype=pl.Int32
        )
        return texts.replace_strict(distinct, codes, return_dtype=pl.Int32).to_numpy()

    def write(self, column: pl.Series, out: NDArray[np.float32]) -> None:
        out[:, 0] = self.codes(column)

    def drift(self, column: pl.Series) -> float:
        now = np.bincount(self.codes(column), minlength=len(self.shares)) / len(column)
        return _stability(np.array(self.shares[:-1]), now[:-1], self.shares[-1], now[-1])


@dataclass(frozen=True)
class Encoder:
    """Fitted on one party's training rows, without labels. It holds real values, so it stays private."""

    rows: int
    """How many rows it was fitted on."""
    numbers: list[Numbers]
    categories: list[Categories]

    @classmethod
    def fit(cls, features: pl.DataFrame) -> Self:
        sample = features.sample(SAMPLE_ROWS, seed=0) if len(features) > SAMPLE_ROWS else features
        # By name, so that the order of a file's columns does not change the model.
        sample = sample[sorted(sample.columns)]
        numbers = [Numbers.fit(column) for column in sample if _is_ordered(column)]
        texts = [column for column in sample if not _is_ordered(column)]
        limit = int(np.clip(CATEGORY_BUDGET // max(len(texts), 1), 16, MAX_CATEGORIES))
        categories = [Categories.fit(column, None, limit) for column in texts]
        for column in sample.select(pl.selectors.datetime()):
            parts = (Categories.fit(column, part, MAX_CATEGORIES) for part in DATE_PARTS)
            categories += [part for part in parts if len(set(part.levels) - {""}) > 1]
        return cls(len(features), numbers, categories)

    @property
    def width(self) -> int:
        return sum(column.width for _, column in self.layout())

    def layout(self) -> list[tuple[int, Numbers | Categories]]:
        """Each column with its first place in the matrix."""
        columns: list[Numbers | Categories] = [*self.numbers, *self.categories]
        starts = np.cumsum([0, *(column.width for column in columns)]).tolist()
        return list(zip(starts, columns, strict=False))

    def transform(self, features: pl.DataFrame) -> NDArray[np.float32]:
        """Rows by `width`, all finite. Columns are found by name."""
        matrix = np.empty((len(features), self.width), np.float32)
        for start, column in self.layout():
            column.write(_source(features, column), matrix[:, start : start + column.width])
        return matrix

    def drift(self, features: pl.DataFrame) -> dict[str, float]:
        """Each column's population stability index against the training rows. Over 0.25 is a large shift."""
        return {
            column.name: column.drift(_source(features, column)) if len(features) else 0.0
            for _, column in self.layout()
            if isinstance(column, Numbers) or column.part is None
        }

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        numbers = [Numbers(**column) for column in saved["numbers"]]
        return cls(saved["rows"], numbers, [Categories(**column) for column in saved["categories"]])


def _is_ordered(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or column.dtype == pl.Datetime


def _source(features: pl.DataFrame, column: Numbers | Categories) -> pl.Series:
    found: pl.Series | None = features.get_column(column.name, default=None)
    if found is None:
        raise DataError(f"The model was trained with a column '{column.name}', which is missing. Add it.")
    ordered = isinstance(column, Numbers) or column.part is not None
    if _is_ordered(found) != ordered and found.null_count() < len(found):
        held = "numbers or dates" if ordered else "categories"
        raise DataError(f"Column '{column.name}' held {held} in training, and now does not. Correct it.")
    return found


def _numbers(column: pl.Series) -> NDArray[np.float64]:
    """NaN where blank. Infinities become huge values, whose differences are still finite."""
    if column.dtype == pl.Datetime:
        column = column.dt.epoch("ms")
    return column.cast(pl.Float64).to_numpy().clip(-1e300, 1e300)


def _texts(column: pl.Series, part: str | None) -> pl.Series:
    if part is not None and column.dtype == pl.Datetime:
        column = getattr(column.dt, part)()
    return column.cast(pl.String).fill_null("")


def _repeated(values: NDArray[np.float64]) -> list[float]:
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 3:
        return []
    # In a column of mostly distinct values, a few rows that agree do so by chance.
    floor = MIN_COUNT if len(distinct) <= 2 * MAX_REPEATED else max(MIN_COUNT, len(values) / 200)
    commonest = np.argsort(-counts, kind="stable")[:MAX_REPEATED]
    repeated: list[float] = distinct[commonest[counts[commonest] >= floor]].tolist()
    return repeated


def _stability(
    then: NDArray[np.float64], now: NDArray[np.float64], rest_then: float, rest_now: float
) -> float:
    """Compares shares, pooled into about ten bins of equal training share, and one bin for the rest."""
    bins = ((np.cumsum(then) - then / 2) * DRIFT_BINS).astype(int)
    expected = np.append(np.bincount(bins, then), rest_then).clip(min=1e-4)
    actual = np.append(np.bincount(bins, now), rest_now).clip(min=1e-4)
    return float(((actual - expected) * np.log(actual / expected)).sum())
