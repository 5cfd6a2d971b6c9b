"""Puts together the model that the label holder serves. A drill measures models made the same way."""

import copy

import torch
from torch import Tensor

from colonnade.models.examples import Examples
from colonnade.models.running import in_chunks
from colonnade.split.alone import fit_alone
from colonnade.split.decisions import fit_weights
from colonnade.split.holder import Trained
from colonnade.split.labelling import Labelling
from colonnade.split.model import HolderModel, OwnInputs, Predictions
from colonnade.split.predictor import Defended
from colonnade.split.preparing import Prepared, encode


class Assembly:
    def __init__(self, prepared: Prepared, labelling: Labelling, trained: Trained) -> None:
        self.prepared, self.labelling, self.trained = prepared, labelling, trained
        self._alone = fit_alone(prepared, labelling.numbers, len(labelling.classes))

    def model(self, defended: Defended) -> HolderModel:
        blocks = self.trained.setting.blocks
        # A row that lacks the only partner goes to the label holder's own model.
        predictor = copy.deepcopy(defended.predictor(partial=len(blocks) > 1)).cpu()
        validation = defended.evidence.validation.cpu()
        scores = predictor.score(validation.own, validation.received)
        whole = scores.used.all(1)
        weights = [
            fit_weights(scores.probabilities[whole], validation.labels[whole]),
            fit_weights(in_chunks(self._alone, self.own_inputs(validation).alone), validation.labels),
        ]
        return HolderModel(
            self.prepared.start.model_id,
            self.prepared.table.kinds,
            self.prepared.encoder,
            self.labelling.classes,
            blocks,
            self.trained.own_width,
            predictor,
            self._alone,
            torch.stack(weights),
        )

    def own_inputs(self, examples: Examples) -> OwnInputs:
        rows = self.prepared.rows[examples.rows.cpu().numpy()]
        return OwnInputs(examples.own.cpu(), encode(self._alone.encoder, self.prepared.table.features, rows))

    def predict(self, model: HolderModel, examples: Examples, present: Tensor | None = None) -> Predictions:
        return model.predict(self.own_inputs(examples), examples.received.cpu(), present)
