"""What a defence is. It gets received embeddings, row numbers and labels, and nothing else."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from colonnade.models.examples import Examples
from colonnade.models.fitting import Augment, fit_head
from colonnade.models.head import Head
from colonnade.plugins import Registry

Criterion = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Setting:
    """What the label holder knows before training starts."""

    blocks: Mapping[str, slice]
    """Each partner's columns in `Examples.received`."""
    classes: int
    rows: int
    """The number of training rows."""
    epochs: int
    batch_size: int
    seed: int
    device: torch.device
    fresh_head: Callable[[], Head]
    """A new head: random top layers, and a copy of the label holder's own network as it is now."""
    batches_in_flight: int = 1
    """How many batches in a row a partner embeds with the same weights."""

    @property
    def width(self) -> int:
        return int(max(block.stop for block in self.blocks.values()))


@dataclass(frozen=True)
class Evidence:
    """What the label holder has once training is over. The labels are the true ones."""

    head: Head
    """The head that was trained with the partners."""
    refit: bool
    """Whether that head is unfit to serve, as when it has seen only randomised labels."""
    training: Examples
    """A last pass over the first training rows (all, up to a million), with the partners' final weights."""
    validation: Examples
    """Rows to stop local fitting by. It may be empty."""
    augment: Augment | None = None
    """Applied to the embeddings of every batch on which a head is fitted from here on."""
    groups: Tensor | None = None
    """Each row number's group, if the validation rows are whole groups and not a random sample."""


@dataclass(frozen=True)
class Finding:
    """A partner that is suspected of planting a backdoor."""

    party: str
    epoch: int
    target: int
    rows: Tensor
    strength: float
    """Minus log10 of the chance that an honest partner shows evidence this strong."""

    def described(self, classes: Sequence[str]) -> dict[str, object]:
        """For a summary. Its rows would give their labels away, so they are only counted."""
        return vars(self) | {"target": classes[self.target], "rows": len(self.rows)}


class Scorer(nn.Module):
    """Serves predictions. Its `state_dict` is all that is saved, so keep what is fitted in buffers."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def forward(self, own: Tensor, received: Tensor) -> Tensor:
        logits: Tensor = self.head(own, received)
        return logits

    def flags(self, received: Tensor) -> Tensor | None:
        """Rows by partners: True has the row scored without that partner."""
        return None


class Defence:
    """No defence at all. Subclasses override the steps that they need, and take options as keywords.

    `relabel`, `loss` and `gradients` steer what partners are sent. Under label privacy they run on a
    copy of the defence that is only ever given randomised labels (in `observe` too), so no defence can
    leak true ones. The other copy gets `relabel`, `observe` and what follows, with true labels.

    Checkpoints keep every attribute that is a tensor, array, plain value or `Finding`, or a list or dict
    of those, and load modules, optimisers and other objects in place: create these in `begin`. Draw from
    torch's global generator, which is seeded before every step.
    """

    name: ClassVar[str] = "none"
    needs_all_epochs: ClassVar[bool] = False
    """Turns early stopping off, for a defence whose schedule depends on the last epoch."""

    def begin(self, setting: Setting) -> None:
        self.setting = setting

    def first_epoch(self, epochs: int) -> int:
        """Before this epoch the defence neither steers nor keeps anything, so runs can share those."""
        return 0

    @property
    def steers(self) -> bool:
        steps = ("relabel", "loss", "gradients")
        return any(getattr(type(self), step) is not getattr(Defence, step) for step in steps)

    def start_epoch(self, epoch: int) -> None:
        """Epochs count from 0."""

    def relabel(self, batch: Examples) -> Tensor:
        """The labels that `loss` and `observe` get for this batch."""
        return batch.labels

    def loss(self, logits: Tensor, batch: Examples, criterion: Criterion) -> Tensor:
        """`criterion(logits, labels)` is each row's cross-entropy, corrected for any label noise."""
        return criterion(logits, batch.labels).mean()

    def gradients(self, gradients: Tensor) -> Tensor:
        """What the partners are sent, given the loss's gradient for `batch.received`."""
        return gradients

    def observe(self, batch: Examples, logits: Tensor) -> None:
        """See a batch after its step. `logits` are the main head's from before the step."""

    def end_epoch(self, epoch: int) -> None:
        """Called after the epoch's last `observe`."""

    def repair(self, evidence: Evidence) -> Evidence:
        """What the serving head, and the heads for absent partners, should be fitted on."""
        return evidence

    def serve(self, evidence: Evidence) -> Scorer:
        """The model that serves predictions, given what `repair` returned."""
        return Scorer(self.serving_head(evidence))

    def serving_head(self, evidence: Evidence) -> Head:
        if not evidence.refit:
            return evidence.head
        return fit_head(self.setting.fresh_head(), evidence.training, evidence.validation, evidence.augment)

    def blank_scorer(self, head: Head) -> Scorer:
        """A scorer shaped like `serve`'s, to load a saved one into. `begin` has been called."""
        return Scorer(head)

    def findings(self) -> list[Finding]:
        return []


DEFENCES = Registry("colonnade.defences", Defence)
