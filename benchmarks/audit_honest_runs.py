"""What `audit` costs when nobody attacks, over small runs made awkward in the ways that could fool it."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
import torch
from torch import nn

from colonnade.defences.audit import Audit
from colonnade.defences.base import Defence
from colonnade.job.training import Training
from colonnade.lab.datasets import load_dataset
from colonnade.models.metrics import auc
from colonnade.models.tabular import default_epochs, top_network
from colonnade.privacy.labels import default_epsilon, keep_probability
from colonnade.split.experiment import Experiment, run_experiment
from colonnade.split.holder import Labels
from colonnade.split.networks import network_maker
from colonnade.split.plan import Plan, Sizes
from colonnade.tables.encoding import Encoder

TWISTS = ("dropout", "batch norm", "duplicate rows", "rare class", "rare category")


def honest_run(seed, tables):
    """Each run has one twist for certain, and each of the others with a chance of one in four."""
    random = np.random.default_rng(seed)
    twists = {TWISTS[seed % len(TWISTS)]} | {twist for twist in TWISTS if random.random() < 0.25}
    rows = tables[seed // len(TWISTS) % len(tables)]
    count = min(len(rows), random.choice([1500, 2500, 4000]))
    chosen = random.permutation(len(rows))[:count]
    if "duplicate rows" in twists:
        chosen[: count // 3] = random.choice(chosen[: random.choice([5, 100])], count // 3)
    if "rare class" in twists:
        rarest = np.bincount(rows.labels).argmin()
        chosen = chosen[(rows.labels[chosen] != rarest) | (random.random(count) < 0.15)]
    rows = rows.take(random.permutation(chosen))
    labels = rows.labels.copy()
    columns = np.array_split(random.permutation(rows.features.columns), random.choice([2, 2, 4]))
    frames = {f"party {n}": rows.features.select(names) for n, names in enumerate(columns)}
    if "rare category" in twists:
        rare = random.random(len(labels)) < random.choice([0.005, 0.01, 0.03])
        labels[rare & (random.random(len(labels)) < random.choice([0.9, 1, 1]))] = random.integers(2)
        kept = frames["party 1"][:, : random.choice([2, 100])]
        frames["party 1"] = kept.with_columns(flag=pl.Series(np.where(rare, "rare", "usual")))
    return twists, _experiment(frames, labels, _network(twists, random), seed, random)


def public_tables(names, data_dir):
    return [load_dataset(name, data_dir).train for name in names]


def _network(twists, random):
    """None is the default network."""
    if not twists & {"dropout", "batch norm"}:
        return None
    rate, on_output = float(random.choice([0.1, 0.3, 0.5])), random.random() < 0.25
    width = int(random.choice([8, 16, 16, 48]))

    def make(inputs):
        def extras(size):
            normalise = [nn.BatchNorm1d(size)] if "batch norm" in twists else []
            return [*normalise, nn.ReLU(), *([nn.Dropout(rate)] if "dropout" in twists else [])]

        layers = [nn.Linear(inputs, 64), *extras(64), nn.Linear(64, width)]
        return nn.Sequential(*layers, *(extras(width) if on_output else []))

    return make


def _experiment(frames, labels, network, seed, random):
    test = len(labels) // 5
    validation = int((len(labels) - test) * random.choice([0.1, 0.2]))
    sizes = Sizes(training=len(labels) - test - validation, validation=validation, test=test)
    training = Training(
        seed=seed, patience=int(random.choice([0, 5])), batches_in_flight=int(random.choice([1, 1, 8]))
    )
    released, epsilon = labels, None
    if random.random() < 0.6:
        epsilon = default_epsilon(2)
        released = np.where(random.random(len(labels)) < keep_probability(epsilon, 2), labels, 1 - labels)
    encoders = {party: Encoder.fit(frame[: sizes.training]) for party, frame in frames.items()}
    inputs = {party: torch.from_numpy(encoders[party].transform(frame)) for party, frame in frames.items()}
    return Experiment(
        inputs,
        Labels(2, torch.from_numpy(labels), torch.from_numpy(released), epsilon),
        {party: network_maker(encoder, 16, network, inputs[party]) for party, encoder in encoders.items()},
        top_network,
        Plan(sizes=sizes, training=training, epochs=default_epochs(sizes.training, training.batch_size)),
        holder="party 0",
    )


def measure(seed, tables):
    twists, experiment = honest_run(seed, tables)
    outcome = run_experiment(experiment, Audit(), onlookers=[Defence()])
    test, audit = outcome.trained.test, outcome.defended[0].defence
    audited, plain = (each.score(test.own, test.received) for each in outcome.defended)
    areas = [auc(test.labels.numpy(), each.probabilities.numpy()) for each in (audited, plain)]
    right = [(each.probabilities.argmax(1) == test.labels).float().mean().item() for each in (audited, plain)]
    return {
        "twist": sorted(twists),
        "accused": bool(audit.findings()),
        "mended": any(inquiry.triggers for inquiry in audit.inquiries.values()),
        "flagged": (~audited.used.all(1)).float().mean().item(),
        "auc_change": None if None in areas else areas[0] - areas[1],
        "accuracy_change": right[0] - right[1],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=400)
    arguments = parser.parse_args()
    tables = public_tables(["adult", "bank", "credit"], arguments.data_dir)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.runs)
    runs = pl.DataFrame([{"seed": seed} | measure(seed, tables) for seed in seeds])
    columns = [
        pl.len().alias("runs"),
        pl.col("accused", "mended").sum(),
        pl.col("flagged", "auc_change", "accuracy_change").mean(),
        (pl.col("flagged") > 0.005).sum().alias("runs_flagging_over_half_a_percent"),
        pl.col("flagged").max().alias("most_flagged"),
        (pl.col("auc_change") < -0.005).sum().alias("runs_losing_over_0.005_auc"),
        pl.col("auc_change").min().alias("worst_auc_change"),
    ]
    print(runs.select(columns).write_csv(float_precision=5))
    print(runs.explode("twist").group_by("twist").agg(columns).sort("twist").write_csv(float_precision=5))
    print("Seeds with a repair:", runs.filter("mended")["seed"].to_list())


if __name__ == "__main__":
    main()
