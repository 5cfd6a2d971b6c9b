"""Cross-entropy against labels that may have been through randomised response."""

import math

from torch import Tensor
from torch.nn.functional import cross_entropy


class CrossEntropy:
    """The prediction is passed through the known label noise, of which there is none without `epsilon`."""

    def __init__(self, classes: int, epsilon: float | None = None) -> None:
        self._other = 0.0 if epsilon is None else 1 / (math.exp(epsilon) + classes - 1)
        self._signal = 1 - classes * self._other

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Each row's loss."""
        if not self._other:
            return cross_entropy(logits, labels, reduction="none")
        return -(logits.softmax(1).gather(1, labels[:, None])[:, 0] * self._signal + self._other).log()

    def slope(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The mean loss, and its gradient for the logits."""
        # Softmax is several times quicker across rows than along a few classes.
        logs, places = logits.T.log_softmax(0), labels[None]
        chosen = logs.gather(0, places)
        gradient = logs.exp_().scatter_(0, places, chosen.expm1())
        if self._other:
            kept = chosen.exp_().mul_(self._signal)
            seen = kept + self._other
            gradient.mul_(kept.div_(seen))
            chosen = seen.log_()
        return chosen.sum().div_(-len(labels)), gradient.div_(len(labels)).T
