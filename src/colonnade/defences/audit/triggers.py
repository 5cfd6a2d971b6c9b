"""What a partner's trigger does to an embedding, estimated from the rows that carry it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from colonnade.models.fitting import Augment

KEPT_EXAMPLES = 256
TRIGGERED_SHARE = 0.25
FAINTEST = 0.3
"""A trigger on the inputs moves some rows less than the poisoned ones, and those get past the guard."""
FURTHEST = 3.0
"""In radii of the honest embeddings. The guard stops rows further out, and they would swamp the fitting."""


@dataclass(frozen=True)
class Trigger:
    """Scales and shifts each coordinate, which covers adding, overwriting and replacing."""

    scale: Tensor
    shift: Tensor
    examples: Tensor

    @classmethod
    def between(cls, honest: Tensor, poisoned: Tensor) -> "Trigger":
        """`honest` are the embeddings of other rows of the same class."""
        ratio = poisoned.std(0, correction=0) / honest.std(0, correction=0)
        scale = ratio.nan_to_num(1.0).clamp(max=1.0)
        return cls(scale, poisoned.mean(0) - scale * honest.mean(0), poisoned[:KEPT_EXAMPLES].clone())

    def __call__(self, embeddings: Tensor) -> Tensor:
        return embeddings * self.scale.to(embeddings) + self.shift.to(embeddings)


def inoculation(triggers: Sequence[tuple[slice, Trigger, float]]) -> Augment:
    """Triggers rows of every class and leaves their labels alone, so that a head learns to look past it.

    Each trigger comes with its partner's block, and the radius of that partner's honest embeddings.
    """

    def augment(received: Tensor) -> Tensor:
        received = received.clone()
        for block, trigger, radius in triggers:
            luck, extra = torch.rand(2, len(received), 1, device=received.device)
            strength = (FAINTEST + extra).clamp(max=1) * (luck < TRIGGERED_SHARE)
            moves = trigger(received[:, block]) - received[:, block]
            received[:, block] += strength * moves.renorm(2, 0, FURTHEST * radius)
        return received

    return augment
