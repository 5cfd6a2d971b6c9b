"""Embeddings on the wire."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from colonnade.errors import TrainingError
from colonnade.network.channel import Channel

# Beyond any trained network's output, yet its square cannot overflow the label holder's arithmetic.
LARGEST_VALUE = 1e12


def send_embeddings(channel: Channel, embeddings: Tensor, sender: str) -> None:
    """`sender` names the party and its file, should its own network be at fault."""
    values = embeddings.detach().cpu().numpy()
    if not np.abs(values).max(initial=0) <= LARGEST_VALUE:
        raise TrainingError(
            f"{sender}: the network gave a non-finite or enormous embedding. "
            "Lower training.learning_rate or, if the module is your own, look there for a division by zero."
        )
    channel.send("embeddings", values)


def receive_block(channel: Channel, rows: int | range, block: slice) -> Tensor:
    values = channel.receive("embeddings", np.float32, rows, block.stop - block.start)
    if np.abs(values).max(initial=0) > LARGEST_VALUE:
        raise channel.violation(f"an embedding with a value beyond {LARGEST_VALUE:g}")
    return torch.from_numpy(values)


def receive_embeddings(channels: Mapping[str, Channel], blocks: Mapping[str, slice], rows: int) -> Tensor:
    return torch.cat([receive_block(channels[party], rows, block) for party, block in blocks.items()], 1)


def side_by_side(widths: Mapping[str, int]) -> dict[str, slice]:
    blocks, start = {}, 0
    for party, width in widths.items():
        blocks[party] = slice(start, start + width)
        start += width
    return blocks
