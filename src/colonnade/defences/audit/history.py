"""What audit remembers of one partner from epoch to epoch."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from colonnade.defences.audit.frame import extent, quantile
from colonnade.defences.audit.leaps import (
    FEWEST_IF_BLATANT,
    FEWEST_ROWS,
    LONG_LEAP,
    REAL_MOVEMENT,
    SHORT_LEAP,
    Leap,
    Snapshot,
    Step,
    can_compare,
)
from colonnade.defences.audit.triggers import Trigger
from colonnade.defences.base import Finding

MOST_FOLLOWED, MOST_FOLLOWED_IF_ALONE = 0.45, 0.25
MOST_NEAR_MISSES = 0.35
MOST_PRECEDENT = 0.4
LEAST_STRENGTH, FULL_STRENGTH = 1.5, 3.0
# A leap counts if its rows are nearly all of one class, or if it is very large and they were still before.
ONE_CLASS_PURITY, ONE_CLASS_STRENGTH, ONE_CLASS_HEIGHT, ONE_CLASS_RUN_UP = 0.9, 6.0, 3.0, 0.35
SUDDEN_HEIGHT, SUDDEN_RUN_UP = 6.0, 0.2
NOTICEABLE, NOTICEABLE_RADII = 2.5, 0.8
"""Movement that is worth a closer look when epochs are short: beside an ordinary row's, or in radii."""
STIRRED = 1.2


class History:
    """Its attributes are only what a checkpoint can hold.

    With `short_epochs`, honest rows move little and the regression would cost as much as the training, so
    it is run only where some rows have plainly moved.
    """

    def __init__(self, party: str, short_epochs: bool) -> None:
        self.party = party
        self.short_epochs = short_epochs
        self.first = self.latest = self.times = self.lengths = torch.empty(0)
        self.restless = torch.empty(0, dtype=torch.long)
        """The rows that leapt most recently, innocently or not."""
        self.swapped = torch.empty(0, dtype=torch.long)
        """The rows that leapt blatantly in the latest snapshot, having been just as restless before."""
        self.stirred = np.empty((0, 0), np.uint8)
        """For each snapshot after the first, a bit for each row: whether it moved more than most."""
        self.findings: list[Finding] = []
        self.triggers: list[dict[str, Tensor]] = []
        """One for each finding."""

    @torch.inference_mode()
    def add(self, epoch: int, snapshot: Snapshot, labels: Tensor) -> None:
        if not len(self.first):
            self.first = snapshot.embeddings
        elif can_compare(*snapshot.embeddings.shape):
            self.lengths, surprises = self._compare(
                epoch, Snapshot(self.latest, self.times), snapshot, labels
            )
            bits = np.packbits((surprises > STIRRED).numpy())
            self.stirred = np.vstack([self.stirred.reshape(-1, len(bits)), bits])
        self.latest, self.times = snapshot.embeddings, snapshot.times

    def first_stirred(self, suspects: Tensor, last_epoch: int) -> int:
        """The first epoch in which most of these rows moved more than others, or else the last."""
        tracked = suspects[: len(self.first)].numpy()
        for epoch, bits in enumerate(self.stirred[:last_epoch], 1):
            if 2 * np.unpackbits(bits, count=len(tracked))[tracked].sum() > tracked.sum():
                return epoch
        return last_epoch

    def _compare(
        self, epoch: int, before: Snapshot, after: Snapshot, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Gives the length of each row's unexpected movement, and that beside an ordinary row's."""
        lengths = (after.embeddings - before.embeddings).norm(dim=1)
        surprises, radii = lengths / quantile(lengths, 0.8), lengths / extent(after.embeddings)[1]
        moved = radii > REAL_MOVEMENT * SHORT_LEAP
        if self.short_epochs:
            moved &= (surprises > NOTICEABLE) | (radii > NOTICEABLE_RADII)
        self.swapped = self.swapped[:0]
        plain = (surprises > NOTICEABLE) & (radii > LONG_LEAP)
        if moved.sum() < FEWEST_ROWS and plain.sum() < FEWEST_IF_BLATANT:
            return lengths, surprises
        step = Step(before, after)
        self._examine(epoch, step, after, labels)
        self._examine_blatant(epoch, step, after, labels)
        # Rows that rejoin the crowd, as a trigger that crept in is switched off, leap only in reverse.
        if len(self.lengths) and (plain & (self.lengths < ONE_CLASS_RUN_UP * lengths)).sum() >= FEWEST_ROWS:
            self._examine(epoch, Step(after, before), before, labels)
        return step.lengths, step.surprises

    def _examine(self, epoch: int, step: Step, landing: Snapshot, labels: Tensor) -> None:
        leap = step.leap(labels)
        if leap is None or leap.strength < LEAST_STRENGTH:
            return
        self.restless = leap.rows
        new = all(finding.target != leap.target for finding in self.findings)
        if not (new and _is_proof(leap, self._run_up(step, leap))):
            return
        if leap.strength >= FULL_STRENGTH:
            unfollowed = step.followed(leap.rows) <= MOST_FOLLOWED
        else:
            unfollowed = self._stands_alone(step, leap)
        if unfollowed:
            self._accuse(epoch, leap, landing.embeddings, labels)

    def _examine_blatant(self, epoch: int, step: Step, landing: Snapshot, labels: Tensor) -> None:
        leap = step.blatant_leap(labels)
        if leap is None or leap.strength < FULL_STRENGTH or not len(self.lengths):
            return
        if not _is_sudden(leap, self._run_up(step, leap)):
            self.swapped = leap.rows
        elif not self.findings and leap.near_misses <= MOST_NEAR_MISSES and self._stands_alone(step, leap):
            self.restless = leap.rows
            # The usual spread is estimated without the tail, so the bound is not to be taken any further.
            self._accuse(epoch, replace(leap, strength=FULL_STRENGTH), landing.embeddings, labels)

    def _stands_alone(self, step: Step, leap: Leap) -> bool:
        """What is asked of a leap whose labels say little.

        Dropout and batch normalisation throw some rows of a rare category far in every epoch.
        """
        precedent = self.lengths.topk(len(leap.rows)).values[-1] / step.lengths[leap.rows].median()
        return float(precedent) <= MOST_PRECEDENT and step.followed(leap.rows) <= MOST_FOLLOWED_IF_ALONE

    def _run_up(self, step: Step, leap: Leap) -> float | None:
        """How far the rows moved in the epoch before, as a share of the leap; noise makes it 1."""
        if not len(self.lengths):
            return None
        return float((self.lengths[leap.rows] / step.lengths[leap.rows]).median())

    def _accuse(self, epoch: int, leap: Leap, embeddings: Tensor, labels: Tensor) -> None:
        others = torch.ones_like(labels, dtype=torch.bool).index_fill(0, leap.rows, False)
        peers = others & (labels == leap.target)
        trigger = Trigger.between(embeddings[peers if peers.sum() > 1 else others], embeddings[leap.rows])
        self.findings.append(Finding(self.party, epoch, leap.target, leap.rows, leap.strength))
        self.triggers.append(vars(trigger))


def _is_proof(leap: Leap, run_up: float | None) -> bool:
    one_class = (
        leap.purity >= ONE_CLASS_PURITY
        and leap.strength >= ONE_CLASS_STRENGTH
        and leap.height >= ONE_CLASS_HEIGHT
        and (run_up is None or run_up <= ONE_CLASS_RUN_UP)
    )
    return leap.near_misses <= MOST_NEAR_MISSES and (one_class or _is_sudden(leap, run_up))


def _is_sudden(leap: Leap, run_up: float | None) -> bool:
    return leap.long and leap.height >= SUDDEN_HEIGHT and run_up is not None and run_up <= SUDDEN_RUN_UP
