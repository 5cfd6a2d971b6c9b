"""Each party's part of a finished model. It runs on the CPU."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from colonnade.models.running import in_chunks, is_stateless
from colonnade.split.alone import Alone
from colonnade.split.decisions import decide
from colonnade.split.holdout import Rows
from colonnade.split.predictor import Predictor
from colonnade.split.preparing import encode
from colonnade.tables.encoding import Encoder
from colonnade.tables.table import Kinds


@dataclass(frozen=True)
class PartnerModel:
    model_id: str
    kinds: Kinds
    encoder: Encoder
    network: nn.Module

    @cached_property
    def _shareable(self) -> bool:
        return is_stateless(self.network)

    def embed(self, inputs: Tensor) -> Tensor:
        return in_chunks(self.network, inputs, pure=self._shareable).float()


@dataclass(frozen=True)
class OwnInputs:
    """The label holder's columns, encoded for the joint model and for its own."""

    joint: Tensor
    alone: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "OwnInputs":
        return OwnInputs(self.joint[rows], self.alone[rows])


@dataclass(frozen=True)
class Predictions:
    probabilities: Tensor
    decisions: Tensor
    used: Tensor
    """Rows by partners: whose embedding counted."""
    flagged: Tensor
    """Rows by partners: whose embedding the guard set aside."""


@dataclass(frozen=True)
class HolderModel:
    model_id: str
    kinds: Kinds
    encoder: Encoder
    classes: Sequence[str]
    blocks: Mapping[str, slice]
    own_width: int
    predictor: Predictor
    alone: Alone
    weights: Tensor
    """For `decide`: a row for when some partner counts, and a row for when none does."""

    def encode(self, features: pl.DataFrame, rows: Rows) -> OwnInputs:
        return OwnInputs(encode(self.encoder, features, rows), encode(self.alone.encoder, features, rows))

    def predict(self, own: OwnInputs, received: Tensor, present: Tensor | None = None) -> Predictions:
        scores = self.predictor.score(own.joint, received, present)
        probabilities, lonely = scores.probabilities, ~scores.used.any(1)
        if lonely.any():
            probabilities[lonely] = in_chunks(self.alone, own.alone[lonely], pure=True)
        flagged = ~scores.used if present is None else present & ~scores.used
        return Predictions(
            probabilities, decide(probabilities, self.weights[lonely.long()]), scores.used, flagged
        )

    def reasons(self, own: OwnInputs, received: Tensor, made: Predictions) -> dict[str, Tensor]:
        """How much each partner, and each own column, raises the probability of the predicted class.

        A partner is compared with its absence. A column is compared with its typical value.
        """

        def rise(own: OwnInputs, used: Tensor) -> Tensor:
            change = made.probabilities - self.predict(own, received, used).probabilities
            return change.gather(1, made.decisions[:, None])[:, 0]

        reasons = {
            f"partner:{party}": rise(own, made.used.index_fill(1, torch.tensor(number), False))
            for number, party in enumerate(self.blocks)
        }
        for name in self.kinds:
            typical = OwnInputs(
                _typical(self.encoder, own.joint, name), _typical(self.alone.encoder, own.alone, name)
            )
            reasons[f"column:{name}"] = rise(typical, made.used)
        return reasons


def _typical(encoder: Encoder, inputs: Tensor, name: str) -> Tensor:
    # Zero encodes a middling number, and the commonest category.
    places = [
        np.arange(start, start + column.width) for start, column in encoder.layout() if column.name == name
    ]
    return inputs.index_fill(1, torch.from_numpy(np.concatenate(places)), 0)
