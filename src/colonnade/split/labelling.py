"""The label holder's classes, and the labels that its partners' view may depend on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
import torch
from torch import Tensor

from colonnade import progress
from colonnade.errors import DataError
from colonnade.job import Job, Settings
from colonnade.privacy.label_draws import note_plain_labels, release_labels
from colonnade.privacy.labels import default_epsilon, keep_probability
from colonnade.privacy.ledger import Ledger
from colonnade.split.holder import Labels
from colonnade.split.preparing import Prepared
from colonnade.tables.table import Table


@dataclass(frozen=True)
class Labelling:
    column: str
    classes: Sequence[str]
    numbers: Tensor
    """The class of each of the table's rows."""
    epsilon: float | None
    groups: Tensor | None

    @classmethod
    def of(cls, job: Job, table: Table, settings: Settings) -> "Labelling":
        assert table.labels is not None
        classes = list(job.classes or table.labels.unique().sort())
        numbers = table.labels.replace_strict(classes, range(len(classes)), return_dtype=pl.Int64)
        chosen = settings.label_epsilon
        epsilon = (
            None if chosen == "off" else default_epsilon(len(classes)) if chosen == "default" else chosen
        )
        groups = None
        if job.holdout.by == "group" and table.holdout is not None:
            groups = _tensor(table.holdout.rank("dense") - 1)
        return cls(job.label, classes, _tensor(numbers), epsilon, groups)

    @property
    def rarest(self) -> str:
        counts = self.numbers.bincount()
        return self.classes[int(counts.masked_fill(counts == 0, len(self.numbers)).argmin())]

    def release(
        self, prepared: Prepared, ledger: Ledger, data_set: str, device: torch.device
    ) -> tuple[Labels, dict[str, Any] | None]:
        """The labels for training, and the summary's account of their privacy."""
        true, classes = self.numbers[prepared.rows], len(self.classes)
        groups = None if self.groups is None else self.groups[prepared.rows].to(device)
        plain = Labels(classes, true.to(device), true.to(device), None, groups)
        if self.epsilon is None:
            note_plain_labels(ledger, data_set, self.column)
            return plain, None
        # Test rows shape nothing that a partner sees, so they cost nothing.
        used = slice(prepared.start.plan.sizes.test_rows.start)
        ids = prepared.table.ids.gather(prepared.rows[used])
        release = release_labels(
            ledger, data_set, self.column, self.classes, self.epsilon, ids, true[used].numpy()
        )
        cumulative = release.cumulative_epsilon if math.isfinite(release.cumulative_epsilon) else None
        total = "unbounded, since a run without it" if cumulative is None else f"{cumulative:.3g}"
        progress.say(
            f"Label privacy: epsilon {self.epsilon:.3g}, with {release.fresh:,} of {len(ids):,} labels newly "
            f"drawn. The cumulative epsilon for '{self.column}' is {total}."
        )
        if release.changed:
            progress.say(
                f"{release.changed:,} labels have changed since they were drawn. To hide that, the partners "
                "learn from the earlier draws; the serving head learns today's labels. To draw all labels "
                "afresh, at a further charge, choose a slightly different --label-epsilon."
            )
        account = {
            "epsilon": self.epsilon,
            "cumulative_epsilon": cumulative,
            "changed_labels": release.changed,
            "keep_probability": keep_probability(self.epsilon, classes),
            "fresh_draws": release.fresh,
        }
        return replace(
            plain, released=torch.from_numpy(release.labels).to(device), epsilon=self.epsilon
        ), account

    def require_two_classes(self, prepared: Prepared) -> None:
        seen = self.numbers[prepared.rows[: prepared.start.plan.sizes.training]].unique()
        if len(seen) < 2:
            raise DataError(
                f"{prepared.table.source}: '{self.column}' has one class only "
                f"('{self.classes[int(seen[0])]}') among the training rows that all parties hold. "
                "Add common rows of another class."
            )


def _tensor(numbers: pl.Series) -> Tensor:
    return torch.from_numpy(numbers.cast(pl.Int64).to_numpy(writable=True))
