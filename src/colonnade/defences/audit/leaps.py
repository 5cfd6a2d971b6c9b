"""The test across epochs: rows that leap while the rows that looked like them stay where they were.

An honest embedding is a function of the row's columns and of weights that move a little at a time. So
what a partner sends now can be predicted from what it sent an epoch ago, and like rows move alike.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from colonnade.defences.audit.frame import MOST_AXES, Frame, quantile
from colonnade.defences.audit.gaussians import favoured_label, scatter, surprise, whitener

FEWEST_ROWS, FEWEST_IF_BLATANT = 5, 2
ROWS_PER_TERM = 4
TRIMMED_FIT = (0.8, 0.9)
SHORT_LEAP, LONG_LEAP = 0.15, 0.5
"""As shares of the embeddings' radius."""
REAL_MOVEMENT = 0.6
"""A residual much longer than the row's movement is only the regression's guess going astray."""
BARS = (2.0, 2.8, 4.0, 5.6, 8.0, 16.0)
"""How many times an ordinary row's surprise a leap might be."""
BLATANT_BARS = (16.0, 32.0, 64.0, 128.0, 256.0)
NEAR_MISS = 0.7
LOOKALIKE_SAMPLE = 64


@dataclass(frozen=True)
class Snapshot:
    """One partner's embeddings of the tracked rows, and how far through the epoch each was computed."""

    embeddings: Tensor
    times: Tensor


@dataclass(frozen=True)
class Leap:
    rows: Tensor
    target: int
    strength: float
    height: float
    """Their median surprise, in multiples of an ordinary row's."""
    long: bool
    near_misses: float
    """Other rows that nearly leapt, for each one that did."""
    purity: float


class Step:
    """What is unexpected in one snapshot, given the one before."""

    def __init__(self, before: Snapshot, after: Snapshot) -> None:
        frame = Frame.of(after.embeddings)
        self._start = frame(before.embeddings)
        moves = frame(after.embeddings) - self._start
        residuals, surprises = _residuals(self._start, moves, before.times, after.times)
        self.surprises = surprises / _ordinary(surprises, after.times - before.times)
        unexpected, moved = residuals.norm(dim=1).float(), moves.norm(dim=1)
        self.lengths = unexpected.minimum(moved) * frame.scale
        self._sizes = unexpected * (moved > REAL_MOVEMENT * unexpected) * frame.scale / frame.radius

    def leap(self, labels: Tensor) -> Leap | None:
        """The rows that moved much further than the rest, at the bars that set them apart best."""
        sizes = (SHORT_LEAP, LONG_LEAP)
        return _best(leap for size in sizes for leap in self._leaps(labels, size, BARS, FEWEST_ROWS))

    def blatant_leap(self, labels: Tensor) -> Leap | None:
        """One that is evidence whatever its labels, and however few its rows.

        By Chebyshev's inequality, one row in `bar` squared moves `bar` times the usual spread.
        """
        leaps = zip(
            self._leaps(labels, SHORT_LEAP, BLATANT_BARS, FEWEST_IF_BLATANT), BLATANT_BARS, strict=False
        )
        return _best(
            replace(leap, strength=surprise(len(leap.rows), len(labels), bar**-2)) for leap, bar in leaps
        )

    def _leaps(self, labels: Tensor, size: float, bars: Sequence[float], fewest: int) -> Iterator[Leap]:
        heights, nearly = (self.surprises * (self._sizes > least) for least in (size, NEAR_MISS * size))
        for bar in bars:
            rows = (heights > bar).nonzero()[:, 0]
            if len(rows) < fewest:
                return
            target, strength = favoured_label(labels[rows], labels)
            yield Leap(
                rows,
                target,
                strength,
                height=float(heights[rows].median()),
                long=bool(self._sizes[rows].median() > LONG_LEAP),
                near_misses=int((nearly > NEAR_MISS * bar).sum()) / len(rows) - 1,
                purity=float((labels[rows] == target).float().mean()),
            )

    def followed(self, rows: Tensor) -> float:
        """The share of `rows` whose nearest neighbour beforehand moved about as far as they did."""
        rows, places = rows[:LOOKALIKE_SAMPLE], self._start
        whitened = (places - places.mean(0)).double() @ whitener(scatter(places) / len(places))
        distances = torch.cdist(whitened[rows], whitened)
        distances[torch.arange(len(rows)), rows] = math.inf
        expected = self.surprises[rows]
        return float(
            (self.surprises[distances.argmin(1)] > (expected / 3).maximum(expected.sqrt())).float().mean()
        )


def _best(leaps: Iterable[Leap]) -> Leap | None:
    return max(leaps, key=lambda leap: leap.strength / (1 + leap.near_misses), default=None)


def can_compare(rows: int, width: int) -> bool:
    return rows >= ROWS_PER_TERM * (min(width, MOST_AXES) + 1)


def _residuals(start: Tensor, moves: Tensor, *times: Tensor) -> tuple[Tensor, Tensor]:
    """Of a trimmed linear regression of `moves` on `start`; and their lengths once whitened."""
    terms = torch.cat([start, torch.ones(len(start), 1)], 1)
    if len(terms) >= ROWS_PER_TERM * terms.shape[1] * (1 + len(times)):
        # Weights move within an epoch too.
        terms = torch.cat([terms, *(terms * (time[:, None] - 0.5) for time in times)], 1)
    table, count = torch.cat([terms, moves], 1).double(), terms.shape[1]
    everything, left_out = table.T @ table, table[:0]
    identity = torch.eye(moves.shape[1], dtype=torch.float64)
    for kept in (*TRIMMED_FIT, None):
        gram, rows = everything - left_out.T @ left_out, len(table) - len(left_out)
        ridge = torch.eye(count) * 1e-6 * gram.diagonal()[:count].mean()
        weights = torch.cat(
            [-torch.linalg.solve(gram[:count, :count] + ridge, gram[:count, count:]), identity]
        )
        whitened = table @ (weights @ whitener(weights.T @ gram @ weights / (rows - count)))
        surprises = whitened.norm(dim=1).float()
        if kept is not None:
            left_out = table[surprises > quantile(surprises, kept)]
    return table @ weights, surprises


def _ordinary(surprises: Tensor, gaps: Tensor) -> Tensor:
    """The surprise that four rows in five stay below, among rows that waited about as long between visits."""
    ordinary = torch.empty_like(surprises)
    for rows in gaps.argsort(stable=True).tensor_split(min(8, 1 + len(gaps) // 200)):
        ordinary[rows] = quantile(surprises[rows], 0.8)
    return ordinary.clamp_min(1.0)
