"""How audit plugs into the label holder."""

from dataclasses import replace

import torch
from torch import Tensor

from colonnade.defences.audit.frame import Frame
from colonnade.defences.audit.guard import GROUPED_SAY, SAY, Guard, GuardedScorer
from colonnade.defences.audit.history import History
from colonnade.defences.audit.inquiry import Inquiry
from colonnade.defences.audit.islands import Points
from colonnade.defences.audit.leaps import Snapshot
from colonnade.defences.audit.triggers import Trigger, inoculation
from colonnade.defences.base import Defence, Evidence, Finding, Scorer, Setting
from colonnade.models.examples import Examples
from colonnade.models.head import Head

TRACKED_ROWS = 4096
SHORT_EPOCH = 64
GUARD_ROWS = 8192


class Audit(Defence):
    """Watches training without steering it, so partners see exactly what they would without a defence.

    It follows the first few thousand training rows from epoch to epoch (`leaps`), and compares the last
    pass with held-out rows (`islands`). Poisoned rows are mended before the serving head is fitted, and
    each partner gets a `Guard`. It has no options.
    """

    name = "audit"

    def begin(self, setting: Setting) -> None:
        super().begin(setting)
        self.tracked = min(setting.rows, TRACKED_ROWS)
        short_epochs = setting.rows < SHORT_EPOCH * setting.batch_size
        self.histories = {party: History(party, short_epochs) for party in setting.blocks}
        # One more slot takes all the rows that are not tracked.
        self.labels = torch.zeros(self.tracked + 1, dtype=torch.long)
        self.last_epoch = 0
        self.inquiries: dict[str, Inquiry] = {}

    def start_epoch(self, epoch: int) -> None:
        self.sent = torch.zeros(self.tracked + 1, self.setting.width)
        self.steps = torch.zeros(self.tracked + 1)
        self.step = 0
        self.round: list[tuple[Tensor, Tensor, Tensor]] = []

    def observe(self, batch: Examples, logits: Tensor) -> None:
        self.round.append((batch.rows, batch.received, batch.labels))
        if len(self.round) == self.setting.batches_in_flight:
            self._file_round()

    def _file_round(self) -> None:
        rows, received, labels = (torch.cat(parts).cpu() for parts in zip(*self.round, strict=True))
        slots = rows.clamp_(max=self.tracked)
        self.sent.index_copy_(0, slots, received)
        self.labels.index_copy_(0, slots, labels)
        self.steps.index_fill_(0, slots, self.step)
        self.step += len(self.round)
        self.round.clear()

    def end_epoch(self, epoch: int) -> None:
        if self.round:
            self._file_round()
        self.last_epoch = epoch
        self._record(self.sent[:-1], self.steps[:-1] / self.step)
        del self.sent, self.steps, self.round

    def repair(self, evidence: Evidence) -> Evidence:
        # With the generator left as it was, an honest run gets the very head that it would undefended.
        with torch.random.fork_rng(devices=[]):
            return self._repair(evidence)

    def _repair(self, evidence: Evidence) -> Evidence:
        training, held_out = evidence.training, evidence.validation
        self._record(training.received[: self.tracked].cpu(), torch.ones(self.tracked))
        self.guards: dict[str, Guard] = {}
        triggers: list[tuple[slice, Trigger, float]] = []
        trusted = torch.ones(len(held_out), dtype=torch.bool)
        for party, block in self.setting.blocks.items():
            sent, control = (_points(rows, block, evidence.groups) for rows in (training, held_out))
            inquiry = self.inquiries[party] = Inquiry(self.histories[party], sent, control)
            inquiry.conclude(self.last_epoch, len(self.setting.blocks))
            self._post_guard(party, sent, control, SAY if evidence.groups is None else GROUPED_SAY)
            radius = float(self.guards[party].frame.radius)
            triggers += [(block, trigger, radius) for trigger in inquiry.triggers]
            training = _mended(training, block, inquiry.poisoned)
            trusted &= ~inquiry.poisoned_held_out
        if not triggers:
            return evidence
        augment = inoculation(triggers)
        return replace(evidence, refit=True, training=training, validation=held_out[trusted], augment=augment)

    def _post_guard(self, party: str, sent: Points, control: Points, say: float) -> None:
        """Fit the partner's guard to its honest rows."""
        inquiry, classes = self.inquiries[party], self.setting.classes
        rows = _sample(~inquiry.poisoned, sent.labels, classes)
        honest = sent.places[rows]
        held_out = control.places[(~inquiry.poisoned_held_out).nonzero()[:GUARD_ROWS, 0]]
        guard = self.guards[party] = Guard(Frame.of(honest), classes)
        guard.fit(honest, sent.labels[rows], held_out, inquiry.triggers, len(self.setting.blocks), say)

    def serve(self, evidence: Evidence) -> Scorer:
        return GuardedScorer(self.serving_head(evidence), self.setting.blocks, self.guards).to(
            self.setting.device
        )

    def blank_scorer(self, head: Head) -> Scorer:
        blocks = self.setting.blocks
        guards = {
            party: Guard(Frame(block.stop - block.start), self.setting.classes)
            for party, block in blocks.items()
        }
        return GuardedScorer(head, blocks, guards).to(self.setting.device)

    def findings(self) -> list[Finding]:
        return [finding for each in self.inquiries.values() for finding in each.findings.values()]

    def _record(self, sent: Tensor, times: Tensor) -> None:
        for party, block in self.setting.blocks.items():
            self.histories[party].add(
                self.last_epoch, Snapshot(sent[:, block].clone(), times), self.labels[:-1]
            )


def _points(examples: Examples, block: slice, groups: Tensor | None) -> Points:
    units = examples.rows if groups is None else groups[examples.rows.to(groups.device)]
    return Points(examples.received[:, block].cpu(), examples.labels.cpu(), units.cpu())


def _sample(honest: Tensor, labels: Tensor, classes: int) -> Tensor:
    """The first honest rows, and later ones of classes that are scarce among those."""
    rows = honest.nonzero()[:, 0]
    first, later = rows[:GUARD_ROWS], rows[GUARD_ROWS:]
    lacking = GUARD_ROWS // (8 * classes) - labels[first].bincount(minlength=classes)
    extra = [
        later[labels[later] == label][:count] for label, count in enumerate(lacking.tolist()) if count > 0
    ]
    return torch.cat([first, *extra])


def _mended(examples: Examples, block: slice, poisoned: Tensor) -> Examples:
    """Poisoned embeddings give way to honest ones of the same class. Dropping rows would skew the classes."""
    if not poisoned.any():
        return examples
    received, labels = examples.received.clone(), examples.labels.cpu()
    for label in labels[poisoned].unique():
        rows, donors = (((labels == label) & mask).nonzero()[:, 0] for mask in (poisoned, ~poisoned))
        if not len(donors):
            donors = (~poisoned).nonzero()[:, 0]
        received[rows, block] = received[donors[torch.randint(len(donors), rows.shape)], block]
    return replace(examples, received=received)
