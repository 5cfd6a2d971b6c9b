"""A network's forward pass, with a function that carries gradients back through it.

On a narrow table, autograd's bookkeeping costs more than the arithmetic. So the default networks give
their gradients in closed form, and the tests hold those equal to autograd's.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

Pullback = Callable[[Tensor], Sequence[Tensor]]
"""From the gradient for the outputs to those for the parameters, in their order."""


class TwoLayers(nn.Sequential):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))

    def trace(self, inputs: Tensor) -> tuple[Tensor, Pullback]:
        first, _, last = cast("Iterable[nn.Linear]", self)
        weight, last_weight = first.weight.data, last.weight.data
        # Rows run along the last axis, where a matrix of a few classes is quickest.
        hidden = weight.mm(inputs.T).add_(first.bias.data[:, None]).relu_()
        outputs = last_weight.mm(hidden).add_(last.bias.data[:, None]).T

        def pullback(gradients: Tensor) -> Sequence[Tensor]:
            outer = gradients.T
            inner = through_relu(last_weight.T.mm(outer), hidden)
            return inner.mm(inputs), inner.sum(1), outer.mm(hidden.T), outer.sum(1), inner.T.mm(weight)

        return outputs, pullback


def trace_top(top: nn.Module, inputs: Tensor) -> tuple[Tensor, Pullback]:
    """The outputs are cut off from autograd. The pullback ends with the gradient for `inputs`."""
    if isinstance(top, TwoLayers) and in_full_precision(inputs):
        return top.trace(inputs)
    inputs = inputs.detach().requires_grad_()
    outputs = top(inputs).float()
    return outputs.detach(), lambda outer: gradients_of(dot(outputs, outer), [*learnt(top), inputs])


def slope(loss_of: Callable[[Tensor], Tensor], logits: Tensor) -> tuple[Tensor, Tensor]:
    """The loss, and its gradient for the logits."""
    logits = logits.detach().requires_grad_()
    loss = loss_of(logits)
    return loss.detach(), gradients_of(loss, [logits])[0]


def gradients_of(loss: Tensor, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """Zero for those that the loss does not depend on."""
    if not loss.requires_grad or not inputs:
        return [torch.zeros_like(tensor) for tensor in inputs]
    gradients: Sequence[Tensor | None] = torch.autograd.grad(loss, inputs, allow_unused=True)
    return [
        torch.zeros_like(tensor) if gradient is None else gradient
        for tensor, gradient in zip(inputs, gradients, strict=True)
    ]


def learnt(network: nn.Module) -> list[Tensor]:
    return [weight for weight in network.parameters() if weight.requires_grad]


def dot(outputs: Tensor, gradients: Tensor) -> Tensor:
    # Rather than `grad_outputs`, whose shape check imports SymPy and so takes a second.
    return outputs.flatten() @ gradients.flatten()


def through_relu(gradients: Tensor, outputs: Tensor) -> Tensor:
    passed: Tensor = torch.ops.aten.threshold_backward.default(gradients, outputs, 0)
    return passed


def in_full_precision(inputs: Tensor) -> bool:
    return not torch.is_autocast_enabled(inputs.device.type)
