"""What it costs that partners go on learning from the first draw of a label that has since changed."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from colonnade.defences.base import Defence
from colonnade.lab.cells import blocks
from colonnade.lab.grid import load_grid
from colonnade.lab.parties import prepare
from colonnade.lab.samples import Recipe
from colonnade.models.metrics import auc
from colonnade.privacy.labels import randomise
from colonnade.split.experiment import Experiment, run_experiment

SHARES = (0.0, 0.1, 0.5, 1.0)


def auc_after(experiment: Experiment, share: float) -> float:
    """When they were drawn, `share` of the rows had the label of some other row."""
    labels, random = experiment.labels, np.random.default_rng(experiment.plan.training.seed)
    true = labels.true.numpy()
    earlier = np.where(random.random(len(true)) < share, random.permutation(true), true)
    released = torch.from_numpy(randomise(earlier, labels.classes, labels.epsilon))
    outcome = run_experiment(replace(experiment, labels=replace(labels, released=released)), Defence())
    test = outcome.trained.test
    return auc(test.labels.numpy(), outcome.defended[0].score(test.own, test.received).probabilities.numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    data_dir = parser.parse_args().data_dir
    changes = ['datasets = ["bank", "adult"]', "parties = [2]", 'attacks = ["none"]', "training.patience = 5"]
    grid = load_grid("audit-evasive", changes=changes)
    print("| Table |", *(f"{share:.0%} |" for share in SHARES))
    for dataset, setup in grid.setups.items():
        recipe = Recipe.of(dataset, setup, grid.folder, data_dir, setup.validation)
        (block,) = blocks(dataset, setup, recipe, grid.folder)
        runs = [[auc_after(prepare(arena), share) for share in SHARES] for arena in block.arenas]
        print(f"| {dataset} |", *(f"{each:.3f} |" for each in np.mean(runs, 0)), flush=True)


if __name__ == "__main__":
    main()
