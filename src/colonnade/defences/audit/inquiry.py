"""The verdict on one partner once training is over: its history and its last pass, taken together."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from colonnade.defences.audit.frame import Frame
from colonnade.defences.audit.gaussians import favoured_label
from colonnade.defences.audit.history import History
from colonnade.defences.audit.islands import Island, Points, find_islands, stand_apart
from colonnade.defences.audit.triggers import Trigger
from colonnade.defences.base import Finding

SEARCHED_ROWS = 16_384
MOST_ISLANDS = 4
PROOF = 3.0
"""The strength that names a partner, after allowing for the number of islands that were tested."""
PROOF_IF_STARK = 1.8
"""An honest island is seldom even a candidate for this, and each further row makes it less likely."""
PRECAUTION = 1.3
"""Too little to name a partner on, but enough not to learn from a stark island."""


class Inquiry:
    """The points are the partner's embeddings as it sent them. The masks say which of them are poisoned."""

    def __init__(self, history: History, training: Points, held_out: Points) -> None:
        self._history, self._training, self._held_out = history, training, held_out
        self._located: set[int] = set()
        self.findings = {each.target: replace(each, rows=each.rows.cpu()) for each in history.findings}
        self.triggers: list[Trigger] = []
        self.poisoned = torch.zeros(len(training.labels), dtype=torch.bool)
        self.poisoned_held_out = torch.zeros(len(held_out.labels), dtype=torch.bool)

    def conclude(self, last_epoch: int, partners: int) -> None:
        # Each search starts afresh without the poison found so far, which would lend other islands strength.
        for _ in range(MOST_ISLANDS):
            if not self._search(last_epoch, partners):
                break
        for finding, trigger in zip(self._history.findings, self._history.triggers, strict=True):
            if finding.target not in self._located:
                self.triggers.append(Trigger(**{name: value.cpu() for name, value in trigger.items()}))
                self.poisoned[finding.rows.cpu()] = True
                self._follow(finding)
        swapped = self._history.swapped.cpu()
        if self.findings and len(swapped):
            # Rows that land somewhere new in every pass carry other rows' columns, of any class.
            self.poisoned[swapped] = True
            places = self._training.places
            self.triggers.append(
                Trigger.between(places[(~self.poisoned).nonzero()[:SEARCHED_ROWS, 0]], places[swapped])
            )

    def _follow(self, finding: Finding) -> None:
        """The trigger was estimated when its rows leapt. If they are still apart, it may have moved since."""
        tracked = len(self._history.first)
        places, of_class = self._training.places[:tracked], self._training.labels[:tracked] == finding.target
        leapt = torch.isin(torch.arange(tracked), finding.rows.cpu())
        if stand_apart(places, of_class, leapt):
            self.triggers.append(Trigger.between(places[of_class & ~leapt], places[leapt]))

    def _search(self, last_epoch: int, partners: int) -> bool:
        rows, controls = (
            (~mask).nonzero()[:SEARCHED_ROWS, 0] for mask in (self.poisoned, self.poisoned_held_out)
        )
        frame = Frame.of(self._training.places[rows])
        suspected = [self._history.restless, *(finding.rows for finding in self.findings.values())]
        hints = [torch.isin(rows, each) for each in suspected]
        islands = find_islands(
            frame,
            self._training.pick(rows, frame),
            self._held_out.pick(controls, frame),
            hints,
            bool(self.findings),
        )
        allowance = math.log10(partners * max(1, sum(island.apart for island in islands)))
        for island in sorted(islands, key=lambda island: -island.strength):
            if not island.unvisited:
                continue
            strength = island.strength - (0 if island.stark else allowance)
            proven = island.apart and strength >= (PROOF_IF_STARK if island.stark else PROOF)
            # Once a partner is caught, less will do to say where its poison lies.
            leapt = any(hint[island.rows].float().mean() > 0.8 for hint in hints[1:])
            caught = island.label in self.findings and island.strength >= (PRECAUTION if leapt else PROOF)
            if proven or caught or (island.stark and strength >= PRECAUTION):
                self._record(self._clear(island, rows[island.rows]), island, strength, proven, last_epoch)
                return True
        return False

    def _clear(self, island: Island, rows: Tensor) -> Tensor:
        """Mark what is on the island as poisoned. Gives a mask of those training rows."""
        places, labels = self._training.places, self._training.labels
        suspects = island.holds(self._training).index_fill(0, rows, True)
        self.poisoned |= suspects
        self.poisoned_held_out |= island.holds(self._held_out)
        peers = ((labels == island.label) & ~self.poisoned).nonzero()[:SEARCHED_ROWS, 0]
        self.triggers.append(Trigger.between(places[peers], places[rows]))
        return suspects

    def _record(
        self, suspects: Tensor, island: Island, strength: float, proven: bool, last_epoch: int
    ) -> None:
        history, labels, rows = self._history, self._training.labels, suspects.nonzero()[:, 0]
        target = favoured_label(labels[rows], labels)[0]
        self._located.add(target)
        if known := self.findings.get(target):
            rows = torch.cat([known.rows, rows]).unique()
            self.findings[target] = replace(known, rows=rows, strength=max(known.strength, strength))
        elif proven:
            from_start = stand_apart(history.first, labels[: len(history.first)] == island.label, suspects)
            epoch = 0 if from_start else history.first_stirred(suspects, last_epoch)
            self.findings[target] = Finding(history.party, epoch, target, rows, strength)
