"""Coordinates in which one partner's embeddings are analysed: few, centred, and of about unit size."""

import math

import torch
from torch import Tensor, nn

MOST_AXES = 32
SAMPLE_ROWS, CENTRE_ROWS = 2048, 256
LIMIT = 1000.0


class Frame(nn.Module):
    """A wide embedding becomes its leading principal components, and the length of all that they miss."""

    centre: Tensor
    scale: Tensor
    axes: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.reduces = width > MOST_AXES
        self.width = min(width, MOST_AXES)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("axes", torch.zeros(width, MOST_AXES - 1 if self.reduces else 0))

    @classmethod
    def of(cls, embeddings: Tensor) -> "Frame":
        """Quantiles set its origin and scale, so that a few huge rows cannot blind what is built on it."""
        frame, sample = cls(embeddings.shape[1]), embeddings[:SAMPLE_ROWS].float()
        frame.centre, radius = extent(sample)
        frame.scale.fill_(radius / frame.width**0.5)
        if frame.reduces:
            leading = torch.svd_lowrank(frame._scaled(sample), q=min(MOST_AXES - 1, len(sample)))[2]
            frame.axes[:, : leading.shape[1]] = leading
        return frame

    @property
    def radius(self) -> Tensor:
        return self.scale * math.sqrt(self.width)

    def forward(self, embeddings: Tensor) -> Tensor:
        scaled = self._scaled(embeddings)
        if not self.reduces:
            return scaled
        along = scaled @ self.axes
        return torch.cat([along, (scaled - along @ self.axes.T).norm(dim=1, keepdim=True)], 1)

    def _scaled(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.centre).div_(self.scale).clamp_(-LIMIT, LIMIT)


def extent(embeddings: Tensor) -> tuple[Tensor, float]:
    """A centre, and the distance from it within which nine embeddings in ten lie."""
    sample = embeddings[:SAMPLE_ROWS]
    centre = sample[:CENTRE_ROWS].T.contiguous().median(1).values
    lengths = torch.linalg.vector_norm(sample - centre, dim=1, dtype=torch.float64)
    return centre, max(float(quantile(lengths, 0.9)) or float(lengths.max()), 1e-20)


def quantile(values: Tensor, share: float) -> Tensor:
    """Without the full sort that `torch.quantile` pays for."""
    return values.kthvalue(min(len(values), int(share * len(values)) + 1)).values
