"""The label holder's work once its partners have gone: the serving model, and what is said about it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from colonnade.defences.base import Finding
from colonnade.split.appraisal import appraise
from colonnade.split.assembly import Assembly
from colonnade.split.holder import Trained
from colonnade.split.model import HolderModel
from colonnade.split.predictor import Defended
from colonnade.tables.results import beside_ids, prediction_columns
from colonnade.tables.writing import write_csv

Picture = tuple[str, NDArray[np.float32], NDArray[np.bool_]]
"""An accused partner, its embeddings of the training rows, and which of those were flagged."""


@dataclass(frozen=True)
class Conclusion:
    model: HolderModel
    summary: dict[str, Any]
    pictures: list[Picture]


def conclude(assembly: Assembly, defended: Defended, private: Path) -> Conclusion:
    """Also writes what concerns single rows, to the `private` folder."""
    prepared, labelling, trained = assembly.prepared, assembly.labelling, assembly.trained
    table, classes = prepared.table, labelling.classes
    model, test = assembly.model(defended), trained.test.cpu()
    own = assembly.own_inputs(test)
    made = model.predict(own, test.received)
    findings = defended.defence.findings()

    def write(name: str, rows: Tensor, columns: list[pl.Series]) -> None:
        write_csv(beside_ids(table.id_columns[prepared.rows[rows.cpu().numpy()]], columns), private / name)

    truth = pl.Series("label", classes).gather(test.labels.numpy())
    predicted = prediction_columns(classes, made.probabilities.numpy(), made.decisions.numpy())
    write("test_predictions.csv", test.rows, [truth, *predicted])
    for number, finding in enumerate(findings, 1):
        write(f"finding_{number}.csv", finding.rows, [])
    summary = {
        "label": labelling.column,
        "classes": classes,
        **appraise(model, own, test, made),
        "findings": [finding.described(classes) for finding in findings],
    }
    return Conclusion(model, summary, _pictures(trained, findings))


def _pictures(trained: Trained, findings: list[Finding]) -> list[Picture]:
    training, pictures = trained.evidence.training.cpu(), []
    for party, block in trained.setting.blocks.items():
        if rows := [finding.rows.cpu() for finding in findings if finding.party == party]:
            flagged = torch.isin(training.rows, torch.cat(rows))
            pictures.append((party, training.received[:, block].numpy(), flagged.numpy()))
    return pictures
