"""The tables of docs/results/audit.md, from the folders that `lab run` wrote for one of audit's grids."""

import argparse
from pathlib import Path

import polars as pl

from colonnade.lab.results import WORKING_EXCESS

RUN = ["dataset", "parties", "seed", "target", "attack"]
EXCESS = 100 * pl.col("excess_asr")
MEASURES = {
    "Runs counted": pl.len(),
    "Undefended": (100 * pl.col("undefended_excess_asr")).mean().round(1),
    "Excess ASR": EXCESS.mean().round(1),
    "Negatives as 0": EXCESS.clip(0).mean().round(1),
    "Worst run": EXCESS.max().round(1),
    "Named": pl.col("named").sum(),
    "AUC": pl.col("auc_change").mean().round(3),
    "Accuracy": pl.col("accuracy_change").mean().round(1),
    "Triggered rows": (100 * (pl.col("triggered_accuracy") - pl.col("absent_accuracy"))).mean().round(1),
}


def read(folders):
    text = {"target": pl.String}
    runs = pl.concat(
        [
            pl.read_csv(each / "seeds.csv", infer_schema_length=None, schema_overrides=text)
            for each in folders
        ],
        how="diagonal_relaxed",
    )
    plain = runs.filter(defence="none").select(*RUN, plain_auc="auc", plain_accuracy="accuracy")
    by_guard = pl.col("attack").is_in(["ambush", "replay"])
    return runs.join(plain, RUN, nulls_equal=True).with_columns(
        auc_change=pl.col("auc") - pl.col("plain_auc"),
        accuracy_change=100 * (pl.col("accuracy") - pl.col("plain_accuracy")),
        named=pl.when(by_guard).then(pl.col("flagged_triggered") > 0.5).otherwise("named_attackers"),
    )


def show(table):
    print("\n| " + " | ".join(table.columns) + " |\n" + "|---" * table.width + "|")
    for row in table.iter_rows():
        print("| " + " | ".join(map(str, row)) + " |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    runs = read(parser.parse_args().folders)
    counted = runs.filter(pl.col("undefended_excess_asr") >= WORKING_EXCESS, pl.col("defence") != "none")
    audited, every_audit = counted.filter(defence="audit"), runs.filter(defence="audit")
    print(f"{len(audited)} of {len(every_audit.filter(pl.col('attack') != 'none'))} attacked runs count.")
    show(counted.group_by("defence", maintain_order=True).agg(**MEASURES))
    for key in ("attack", "dataset"):
        show(audited.group_by(key, maintain_order=True).agg(**MEASURES))
    cells = audited.group_by(["attack", "dataset", "parties", "target"]).agg(**MEASURES)
    failing = (pl.col("Worst run") > 10) | (pl.col("Named") < pl.col("Runs counted"))
    show(cells.filter(failing).sort(cells.columns[:4]))
    show(
        every_audit.group_by(
            "dataset", (pl.col("attack") != "none").alias("attacked"), maintain_order=True
        ).agg(
            pl.len(),
            pl.col("accused_honest").sum(),
            (100 * pl.col("flagged_honest")).mean().round(2).alias("percent_flagged"),
            (100 * pl.col("flagged_honest")).max().round(2).alias("most_flagged"),
            pl.col("auc_change", "accuracy_change").mean().round(4),
            pl.col("auc_change", "accuracy_change").min().round(4).name.prefix("worst_"),
        )
    )


if __name__ == "__main__":
    main()
