"""The default networks for tables.

A plain network on standardised numbers trails boosted trees, because it learns steps and spikes badly.
So each number is also given as a row of ramps between quantiles (a piecewise-linear encoding), and as a
token for each exact value that many rows share.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from colonnade.models.tracing import Pullback, TwoLayers, through_relu
from colonnade.tables.encoding import Categories, Encoder, Numbers

HIDDEN = 64
TOP_HIDDEN = 128
MAX_RAMPS = 16
ROWS_PER_RAMP = 100
DETAIL_HEIGHT = 0.3
"""Ramps and exact values are fainter than the number itself, so a smooth fit is found first."""
FAINT_ROWS = 30
"""A category with this many training rows is half as strong as a common one, and so harder to memorise."""
EXACT_SLOPE = 2.0**14
"""A power of two, so that the arithmetic is exact and a token's gradient is zero, not huge."""
SCORE_LIMIT = 16.0
FULL_GAIN_ROWS = 25_000
TRAINING_STEPS = 2000


class Feature(NamedTuple):
    """One input of a network: `abs(clamp(x * slope + shift, low, high)) - centre`, of one matrix column."""

    source: int
    slope: float
    shift: float
    low: float
    high: float
    centre: float

    @classmethod
    def plain(cls, source: int) -> "Feature":
        return cls(source, 1, SCORE_LIMIT, 0, 2 * SCORE_LIMIT, SCORE_LIMIT)

    @classmethod
    def token(cls, source: int, value: float, slope: float, height: float, share: float = 0) -> "Feature":
        """Dips by `height` where the column equals `value`. Its mean is 0 if that is `share` of the rows."""
        return cls(source, slope, -value * slope, -height, height, height * (1 - share))


class Expansion(nn.Module):
    """Computes all of a table's features in a few tensor operations. It has no weights."""

    sources: Tensor
    constants: Tensor

    def __init__(self, features: Sequence[Feature]) -> None:
        super().__init__()
        self.width = len(features)
        table = torch.tensor(features, dtype=torch.float32).reshape(self.width, len(Feature._fields))
        self.register_buffer("sources", table[:, 0].long(), persistent=False)
        self.register_buffer("constants", table[:, 1:].T.contiguous().unsqueeze(2), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        slope, shift, low, high, centre = self.constants.unbind()
        values = inputs.mT.contiguous().index_select(-2, self.sources)
        # Two clamps, because the kernel for both bounds at once is several times slower.
        return values.mul_(slope).add_(shift).clamp_min_(low).clamp_max_(high).abs_().sub_(centre).mT


class TableNetwork(nn.Module):
    """One hidden layer, plus a linear path that is a fixed random mix of the columns and a learnt change.

    Gradients from randomised labels teach little, above all about a rare class. The fixed mix keeps the
    embedding useful all the same to the head that is fitted afterwards on the true labels. The learnt
    change is a short way to interactions between parties' columns, which weight decay would otherwise stop.
    """

    mix: Tensor

    def __init__(self, encoder: Encoder, embedding_width: int) -> None:
        super().__init__()
        numbers, categories = list(_plain_numbers(encoder)), list(_category_tokens(encoder))
        self.expand = Expansion([*numbers, *categories, *_details(encoder)])
        # Not `nn.Linear`, which warns where no column varies and so there are no features.
        bound = 1 / math.sqrt(max(self.expand.width, 1))
        self.weight = nn.Parameter(torch.empty(HIDDEN, self.expand.width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(HIDDEN).uniform_(-bound, bound))
        self.output = nn.Linear(HIDDEN, embedding_width)
        mix = torch.cat(
            [
                nn.init.orthogonal_(torch.empty(len(numbers), embedding_width)),
                torch.randn(len(categories), embedding_width) / math.sqrt(embedding_width),
                torch.zeros(self.expand.width - len(numbers) - len(categories), embedding_width),
            ]
        )
        variance = (min(len(numbers), embedding_width) + len(encoder.categories) / 2) / embedding_width
        self.register_buffer("mix", mix / math.sqrt(max(variance, 0.25)))
        self.change = nn.Parameter(torch.zeros_like(mix))
        # On a small table, a quick path is mostly a quick way to overfit.
        self._gain = 1.5 * min(encoder.rows / FULL_GAIN_ROWS, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self._layers(inputs)[-1]

    def trace(self, batches: Tensor) -> tuple[Tensor, Pullback]:
        """For a stack of batches. The pullback gives stacks too, of each batch's own gradients."""
        with torch.no_grad():
            features, hidden, embeddings = self._layers(batches)

        def pullback(gradients: Tensor) -> Sequence[Tensor]:
            outer = gradients.mT
            inner = through_relu(_stacked(self.output.weight.data.T, batches) @ outer, hidden)
            both = torch.cat([inner, outer], 1) @ features.mT
            change = both[:, HIDDEN:].mT.contiguous().mul_(self._gain)
            return both[:, :HIDDEN], inner.sum(2), change, outer @ hidden.mT, gradients.sum(1)

        return embeddings, pullback

    def _layers(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # Rows run along the last axis, as the expansion lays them out, so nothing has to be copied.
        features: Tensor = self.expand(inputs).mT
        weights = torch.cat([self.weight, self.mix.add(self.change, alpha=self._gain).T])
        hidden, linear = (_stacked(weights, inputs) @ features).tensor_split([HIDDEN], -2)
        hidden = (hidden + self.bias[:, None]).relu_()
        embeddings = (_stacked(self.output.weight, inputs) @ hidden).add_(linear)
        return features, hidden, embeddings.add_(self.output.bias[:, None]).mT.contiguous()


def _stacked(weights: Tensor, inputs: Tensor) -> Tensor:
    """A view for each batch. Left to broadcast, `matmul` would copy the other operand."""
    return weights.expand(*inputs.shape[:-2], -1, -1)


class DenseInputs(nn.Module):
    """Standardised numbers, a 0 or 1 for each that can be missing, and one-hot categories."""

    signs: Tensor

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        numbers = [Feature.plain(place) for place in range(sum(column.width for column in encoder.numbers))]
        tokens = [
            Feature.token(start, code, 1, 1)
            for start, column in encoder.layout()
            if isinstance(column, Categories)
            for code in range(len(column.shares))
        ]
        self.expand = Expansion([*numbers, *tokens])
        self.width = self.expand.width
        signs = torch.tensor([1.0] * len(numbers) + [-1.0] * len(tokens))
        self.register_buffer("signs", signs, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        features: Tensor = self.expand(inputs)
        return features.contiguous() * self.signs


def party_network(encoder: Encoder, embedding_width: int) -> nn.Module:
    return TableNetwork(encoder, embedding_width)


def top_network(width: int, classes: int) -> nn.Module:
    return TwoLayers(width, TOP_HIDDEN, classes)


def dense_inputs(encoder: Encoder) -> DenseInputs:
    """Goes in front of a user's own module, which then takes `.width` ordinary inputs."""
    return DenseInputs(encoder)


def default_epochs(rows: int, batch_size: int) -> int:
    """About the same number of steps whatever the size, but enough epochs for a defence to compare."""
    fewest = 8 if rows <= 1_000_000 else 4
    return min(max(TRAINING_STEPS // max(math.ceil(rows / batch_size), 1), fewest), 30)


def _plain_numbers(encoder: Encoder) -> Iterator[Feature]:
    for start, column in encoder.layout():
        if isinstance(column, Numbers):
            if len(column.knots) > 1:
                yield Feature.plain(start)
            if column.width == 2:
                yield Feature.token(start + 1, 1, 1, 1, column.missing)


def _category_tokens(encoder: Encoder) -> Iterator[Feature]:
    for start, column in encoder.layout():
        if isinstance(column, Categories):
            for code, share in enumerate(column.shares):
                if 0 < share < 1:
                    height = share / (share + FAINT_ROWS / encoder.rows)
                    yield Feature.token(start, code, height, height, share)


def _details(encoder: Encoder) -> Iterator[Feature]:
    ramps = min(encoder.rows // (ROWS_PER_RAMP * max(len(encoder.numbers), 1)), MAX_RAMPS)
    for start, column in encoder.layout():
        if isinstance(column, Categories) or len(column.knots) < 3 or ramps < 2:
            continue
        scores = np.array(column.scores)
        edges = scores[np.unique(np.linspace(0, len(scores) - 1, ramps + 1).round().astype(int))]
        for low, high in pairwise(edges):
            height = DETAIL_HEIGHT * math.sqrt(high - low)
            slope = height / (high - low)
            mean = np.dot(column.shares, ((scores - low) * slope).clip(0, height))
            yield Feature(start, slope, -low * slope, 0, height, mean)
        if ramps > 4:
            # Where most rows hold one value, such as 0, the other repeated ones tend to act as categories.
            height = 1.0 if max(column.shares) > 0.5 else DETAIL_HEIGHT
            for score in column.score(np.array(column.repeated)).astype(np.float32).tolist():
                yield Feature.token(start, score, EXACT_SLOPE, height)
