"""Time for an epoch on a table, defence on, beside the same networks in an ordinary undefended loop."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from image_speed import Stopwatch
from public_tables import ID, LABEL, whole_table
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from colonnade.defences.base import DEFENCES
from colonnade.job.training import Training
from colonnade.models.tabular import party_network, top_network
from colonnade.split.experiment import Experiment, run_experiment
from colonnade.split.holder import Labels
from colonnade.split.plan import Plan, Sizes
from colonnade.tables.encoding import Encoder

EPOCHS, HELD_OUT = 3, 100


def experiment(name: str, data_dir: Path, parties: int) -> Experiment:
    table = whole_table(name, data_dir).sample(fraction=1, shuffle=True, seed=0)
    features, training = table.drop(ID, LABEL), Training(patience=0)
    names = ["holder", *(f"partner{number}" for number in range(1, parties))]
    parts = {party: features.select(features.columns[n::parties]) for n, party in enumerate(names)}
    encoders = {party: Encoder.fit(part) for party, part in parts.items()}
    labels = torch.tensor((table[LABEL].rank("dense") - 1).to_list())
    sizes = Sizes(training=len(table) - 2 * HELD_OUT, validation=HELD_OUT, test=HELD_OUT)
    return Experiment(
        {party: torch.from_numpy(encoders[party].transform(part)) for party, part in parts.items()},
        Labels(2, labels, labels),
        {
            party: lambda e=each: party_network(e, training.embedding_width)
            for party, each in encoders.items()
        },
        top_network,
        Plan(sizes=sizes, training=training, epochs=EPOCHS),
    )


def ordinary(made: Experiment) -> float:
    training, rows = made.plan.training, made.plan.sizes.training
    bottoms = nn.ModuleList(make() for make in made.networks.values())
    top = made.top(training.embedding_width * len(bottoms), 2)
    parameters = [*bottoms.parameters(), *top.parameters()]
    optimiser = torch.optim.Adam(parameters, training.learning_rate, weight_decay=training.weight_decay)
    tensors = [tensor[:rows] for tensor in (*made.inputs.values(), made.labels.true)]
    loader = DataLoader(TensorDataset(*tensors), training.batch_size, shuffle=True)
    started = time.perf_counter()
    for _ in range(EPOCHS):
        for *inputs, labels in loader:
            optimiser.zero_grad()
            embeddings = [network(each) for network, each in zip(bottoms, inputs, strict=True)]
            nn.functional.cross_entropy(top(torch.cat(embeddings, 1)), labels).backward()
            optimiser.step()
    return (time.perf_counter() - started) / EPOCHS


def on_one_thread(made: Experiment) -> float:
    """Small networks can be quicker so, though few who write an ordinary loop think of it."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    seconds = ordinary(made)
    torch.set_num_threads(threads)
    return seconds


def defended(made: Experiment) -> float:
    stopwatch = Stopwatch()
    run_experiment(made, DEFENCES.create("audit"), onlookers=[stopwatch])
    return stopwatch.elapsed[1].item() / EPOCHS


def start_up(*arguments: object) -> float:
    times = []
    for _ in range(9):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "colonnade", *map(str, arguments)], capture_output=True)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Table | Parties | Ordinary, ms | On one thread, ms | Colonnade, ms | Ratio | To one thread |")
    print("|---" * 7 + "|")
    for name in ("credit", "bank", "adult"):
        for parties in (2, 8):
            made = experiment(name, options.data_dir, parties)
            runs = [(ordinary(made), on_one_thread(made), defended(made)) for _ in range(options.repeats)]
            theirs, single, ours = (1000 * statistics.median(each) for each in zip(*runs, strict=True))
            figures = (theirs, single, ours, theirs / ours, single / ours)
            print(f"| {name} | {parties} |", *(f"{each:.1f} |" for each in figures), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder) / "job.toml"
        job.write_text('lable = "churned"')
        faulty = start_up("train", job, "--out", Path(folder) / "run")
    print(
        f"\n--help takes {start_up('--help'):.2f} s, and a mistake in the job is reported in {faulty:.2f} s."
    )


if __name__ == "__main__":
    main()
