"""Adam over explicit gradients."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from colonnade.models.tracing import gradients_of, learnt


class Adam:
    """Torch's fused Adam kernel, with L2 decay.

    It avoids `torch.optim.Optimizer`, whose bookkeeping costs more than a small network's whole step.
    """

    def __init__(self, module: nn.Module, weight_decay: float = 0.0) -> None:
        self._parameters = learnt(module)
        self._values = [weight.detach() for weight in self._parameters]
        self._strides = [weight.stride() for weight in self._parameters]
        self._weight_decay = weight_decay
        self._means = [torch.zeros_like(weight) for weight in self._parameters]
        self._squares = [torch.zeros_like(weight) for weight in self._parameters]
        self._steps = torch.zeros((), device=self._means[0].device if self._means else None)

    def state_dict(self) -> dict[str, list[Tensor]]:
        return {"means": self._means, "squares": self._squares, "steps": [self._steps]}

    def load_state_dict(self, state: dict[str, list[Tensor]]) -> None:
        for name, tensors in self.state_dict().items():
            for tensor, saved in zip(tensors, state[name], strict=True):
                tensor.copy_(saved)

    def differentiate(self, loss: Tensor) -> Sequence[Tensor]:
        return gradients_of(loss, self._parameters)

    def step(self, gradients: Sequence[Tensor], learning_rate: float) -> None:
        if not self._parameters:
            return
        # The kernel walks raw memory, so each gradient must be laid out as its parameter is.
        aligned = [
            gradient if gradient.stride() == stride else torch.empty_like(mean).copy_(gradient)
            for gradient, stride, mean in zip(gradients, self._strides, self._means, strict=True)
        ]
        self._steps.add_(1)
        torch._fused_adam_(
            self._values,
            aligned,
            self._means,
            self._squares,
            [],
            [self._steps] * len(aligned),
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self._weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )


def cosine(progress: float) -> float:
    """The share of the learning rate to use once `progress` (0 to 1) of the run is done."""
    return (1 + math.cos(math.pi * progress)) / 2
