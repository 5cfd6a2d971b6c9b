"""Fitting a head at the label holder, with no partner involved."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from colonnade.models.adam import Adam, cosine
from colonnade.models.bottom import Bottom
from colonnade.models.examples import Examples
from colonnade.models.head import Head
from colonnade.models.loss import CrossEntropy
from colonnade.models.running import batches, infer, weights_of
from colonnade.models.tracing import learnt, trace_top

Augment = Callable[[Tensor], Tensor]
"""Takes a batch's received embeddings, and returns altered ones without changing its argument."""

TOLERANCE = 1.02
"""Later weights count as best while their validation loss is within this factor of the lowest.

They have had a lower learning rate, so they are the better bet where the difference may be chance.
"""

_BATCH_SIZE = 256
_LEARNING_RATE = 1e-2
_WEIGHT_DECAY = 3e-4
_STEPS = 1000
_MOST_EPOCHS = 100
_CHECKS = 20
_PATIENCE = 6
_AVERAGED_STEPS = 50
_AUGMENTED_CHECK_ROWS = 2048


class _Average:
    """A head's weights, averaged over its latest steps.

    Where the partners' networks have overfitted, the validation loss is lowest early on, while the learning
    rate is still high. The weights of any one such step are noisy, and cost points of accuracy.
    """

    def __init__(self, head: Head) -> None:
        self._source, self._copy = head, copy.deepcopy(head)
        self._latest, self._means = ([weight.data for weight in learnt(each)] for each in (head, self._copy))

    def add(self, step: int) -> None:
        if self._means:
            # The first weights are random, so the window starts short.
            torch._foreach_lerp_(self._means, self._latest, 1 / min(_AVERAGED_STEPS, 1 + step / 3))

    def head(self) -> Head:
        for kept, latest in zip(self._copy.buffers(), self._source.buffers(), strict=True):
            kept.copy_(latest)
        return self._copy


def fit_head(head: Head, training: Examples, validation: Examples, augment: Augment | None = None) -> Head:
    """Train `head` in place, and return it with the weights that did best on the validation rows."""
    if augment and 0 < len(validation) < _AUGMENTED_CHECK_ROWS:
        # One draw for each of a few rows would leave the choice of weights to luck.
        validation = validation[
            torch.arange(len(validation)).repeat(_AUGMENTED_CHECK_ROWS // len(validation))
        ]
    augment = augment or (lambda received: received)
    optimiser = Adam(head.train().top, _WEIGHT_DECAY)
    bottom = None if head.own is None else Bottom(head.own, _WEIGHT_DECAY)
    parts = batches(len(training), max(_BATCH_SIZE, len(training) // _STEPS))
    epochs = min(_MOST_EPOCHS, max(2, round(_STEPS / len(parts))))
    steps = epochs * len(parts)
    held_out = augment(validation.received) if len(validation) else None
    average = _Average(head)
    best_loss, best_weights, checks_since_best = math.inf, None, 0
    for step in range(steps):
        if step % len(parts) == 0:
            shuffled = training[torch.randperm(len(training))]
        part = parts[step % len(parts)]
        received, rate = augment(shuffled.received[part]), _LEARNING_RATE * cosine(step / steps)
        embedded = bottom.embed([shuffled.own[part]]) if bottom else []
        logits, pullback = trace_top(head.top, torch.cat([received, *map(Tensor.detach, embedded)], 1))
        *update, inward = pullback(CrossEntropy(logits.shape[1]).slope(logits, shuffled.labels[part])[1])
        optimiser.step(update, rate)
        if bottom:
            bottom.learn(embedded, [inward[:, received.shape[1] :]], [rate])
        average.add(step)
        if held_out is None or (steps - 1 - step) % max(1, steps // _CHECKS):
            continue
        averaged = average.head()
        checked = cross_entropy(infer(averaged, validation.own, held_out), validation.labels).item()
        checks_since_best += 1
        if checked < TOLERANCE * best_loss:
            best_loss, best_weights, checks_since_best = min(checked, best_loss), weights_of(averaged), 0
        if checks_since_best == _PATIENCE:
            break
    if best_weights is not None:
        head.load_state_dict(best_weights)
    return head.eval()
