import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from split_helpers import PLAIN, customers, on_disk
from torch import nn

import colonnade
from colonnade.defences.base import DEFENCES
from colonnade.errors import DataError, UsageError
from colonnade.models.running import mix_into_seed, reseed
from colonnade.split.networks import build, network_maker
from colonnade.tables.encoding import Encoder

pytestmark = pytest.mark.usefixtures("repeatable_label_noise")


def held_out(run):
    return pl.read_csv(run.folder / "bank" / "test_predictions.csv", schema_overrides={"id": pl.String})


def assert_reloads(run, frames, **code):
    """The saved model scores the test rows as the model in memory did."""
    both = held_out(run).join(colonnade.predict(run.folder, data=frames, **code), on="id")
    assert len(both) == run.summary["rows"]["test"]
    for column in (name for name in both.columns if name.startswith("probability") and "right" not in name):
        np.testing.assert_allclose(both[column], both[f"{column}_right"], atol=1e-5)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    job, frames = customers(partners=("telco", "shop"))
    frames["telco"] = frames["telco"].head(800)
    folder = tmp_path_factory.mktemp("trained")
    return colonnade.train(on_disk(folder, job, frames), out=folder / "run", **PLAIN), frames


def test_the_summary_shows_what_partners_add(trained):
    run, _ = trained
    summary = json.loads((run.folder / "summary.json").read_text())
    assert summary["rows"]["matched"] == 800
    assert summary["findings"] == []
    without = summary["contributions"]["telco"]["auc_without"]
    assert summary["metrics"]["auc"] > 0.95
    assert summary["metrics"]["auc"] > without > summary["alone"]["auc"] > 0.65


def test_nothing_per_row_lies_outside_the_private_folders(trained):
    run, frames = trained
    shared = "".join(path.read_text() for path in run.folder.iterdir() if path.is_file())
    assert not any(
        f"{mark}{each}{end}" in shared for each in frames["bank"]["id"] for mark, end in ('""', "><")
    )
    assert all(path.stat().st_mode & 0o077 == 0 for path in run.folder.iterdir() if path.is_dir())


def test_predict_in_a_fresh_process_scores_every_row_and_says_who_was_missing(trained, tmp_path):
    run, frames = trained
    files = [f"{party}={run.folder.parent / party}.csv" for party in frames]
    command = [
        sys.executable,
        "-m",
        "colonnade",
        "predict",
        run.folder,
        "--data",
        *files,
        "--out",
        tmp_path / "p.csv",
    ]
    subprocess.run(command, check=True)
    written = pl.read_csv(tmp_path / "p.csv", schema_overrides={"id": pl.String})
    assert written.columns[:4] == ["id", "prediction", "probability_no", "probability_yes"]
    assert written["id"].to_list() == frames["bank"]["id"].to_list()
    lacking = written.filter(pl.col("missing_partners") == "telco")["id"]
    assert set(lacking) == set(frames["bank"]["id"]) - set(frames["telco"]["id"])
    both = held_out(run).join(written, on="id")
    np.testing.assert_allclose(both["probability_yes"], both["probability_yes_right"], atol=1e-5)


def test_a_job_can_refuse_rows_that_a_partner_lacks(trained):
    run, frames = trained
    job = json.loads((run.folder / "run.json").read_text())["job"] | {"missing_partner": "refuse"}
    strict, lenient = (colonnade.predict(run.folder, data=frames, job=each) for each in (job, None))
    assert strict["refused"].sum() == strict["prediction"].null_count() == 100
    kept = ~strict["refused"]
    assert_frame_equal(strict.filter(kept)[:, :4], lenient.filter(kept)[:, :4])


def test_reasons_point_at_the_party_that_decided(trained):
    run, _ = trained

    def one(amount):
        return pl.DataFrame({"id": ["new"], "amount": [amount], "region": ["north"]})

    row = colonnade.predict(
        run.folder, data={"bank": one(0.0), "shop": one(-0.5), "telco": one(2.0)}, reasons=True
    )
    assert row["prediction"][0] == "yes"
    assert row["reason_partner:telco"][0] > 0.3 > abs(row["reason_column:amount"][0])


def test_nothing_of_the_users_is_overwritten(trained):
    run, frames = trained
    source = run.folder.parent / "bank.csv"
    before = source.read_bytes()
    with pytest.raises(UsageError, match="does not hold predictions"):
        colonnade.predict(run.folder, data=frames, out=source)
    with pytest.raises(UsageError, match="already holds a run"):
        colonnade.train(customers()[0], out=run.folder)
    with pytest.raises(UsageError, match="not empty"):
        colonnade.train(customers()[0], out=run.folder.parent / "run" / "bank", resume=True)
    assert source.read_bytes() == before


def test_the_same_seed_gives_the_same_model_in_any_order_of_rows_and_columns(tmp_path):
    job, frames = customers()
    frames = {party: frame.with_columns(cost=pl.col("amount").sin()) for party, frame in frames.items()}
    backwards = {party: frame.reverse()[frame.columns[::-1]] for party, frame in frames.items()}
    runs = [
        colonnade.train(job, out=tmp_path / str(number), data=data, seed=seed, **PLAIN)
        for number, (data, seed) in enumerate([(frames, 3), (backwards, 3), (frames, 4)])
    ]
    first, again, other = (colonnade.predict(run.folder, data=frames) for run in runs)
    assert first.equals(again)
    assert not first.equals(other)


def test_a_partners_first_weights_cannot_be_had_from_the_seed():
    features = customers()[1]["telco"].drop("id")
    encoder = Encoder.fit(features)
    inputs = torch.from_numpy(encoder.transform(features))
    guess = inputs.clone()
    guess[-1, 0] += 1
    real, again, guessed = (
        build(network_maker(encoder, 16, None, each), inputs, "telco", 0)[0].state_dict()
        for each in (inputs, inputs, guess)
    )
    assert all(torch.equal(real[name], again[name]) for name in real)
    # The learnt change to the secret mix starts at zero. Everything else is drawn.
    assert [name for name in real if torch.equal(real[name], guessed[name])] == ["change"]
    assert not real["change"].any()


def test_a_secret_fills_the_whole_generator():
    def state(secret):
        reseed(0)
        mix_into_seed(secret)
        return torch.get_rng_state()

    assert (state(b"a") != state(b"b")).sum() > 2400
    assert abs(torch.rand(10_000).mean() - 0.5) < 0.02


@pytest.mark.parametrize("defence", sorted(DEFENCES.built_in()))
def test_every_defence_learns_under_label_privacy_and_reloads(defence, tmp_path):
    job, frames = customers(rows=1200, partners=("a", "b", "c"))
    run = colonnade.train(job, out=tmp_path / "run", data=frames, defence=defence, epochs=14, label_epsilon=3)
    assert run.summary["metrics"]["auc"] > 0.7
    assert_reloads(run, frames)


def test_eight_partners_three_classes_and_a_label_holder_without_columns(tmp_path):
    job, frames = customers(rows=1500, partners=tuple("abcdefgh"), own=False, classes=("low", "mid", "top"))
    run = colonnade.train(job, out=tmp_path / "run", data=frames, **PLAIN)
    assert run.summary["metrics"]["accuracy"] > 0.7
    assert run.summary["alone"]["auc"] == 0.5
    del frames["bank"]
    assert_reloads(run, frames)


def test_a_class_of_one_in_two_hundred_is_predicted_under_default_privacy(tmp_path):
    job, frames = customers(rows=12_000, share=0.005)
    job["training"] = {"epochs": 4}
    summary = colonnade.train(job, out=tmp_path / "run", data=frames, defence="none").summary
    assert summary["failure"] is None
    assert summary["metrics"]["auc"] > 0.9


def test_a_model_that_predicts_one_class_is_a_failure(tmp_path):
    job, frames = customers(share=0.1)
    constant = {party: frame.with_columns(amount=1, region=pl.lit("west")) for party, frame in frames.items()}
    summary = colonnade.train(job, out=tmp_path / "run", data=constant, **PLAIN).summary
    assert "predicts 'no' for every" in summary["failure"]


def test_users_own_modules_train_and_must_be_given_again(tmp_path):
    job, frames = customers()
    code = {
        "modules": {
            "telco": nn.Sequential(nn.LazyLinear(8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3)),
            "bank": lambda inputs: nn.Linear(inputs, 5),
        },
        "top": nn.Linear(8, 2),
    }
    run = colonnade.train(
        job, out=tmp_path / "run", data={k: v.to_pandas() for k, v in frames.items()}, **code
    )
    assert run.summary["metrics"]["auc"] > 0.85
    assert_reloads(run, frames, **code)
    with pytest.raises(UsageError, match="your own top module"):
        colonnade.predict(run.folder, data=frames)


def test_rows_with_a_blank_label_are_counted_and_no_common_rows_leaves_no_folder(tmp_path):
    job, frames = customers()
    blanked = frames["bank"].with_columns(outcome=pl.when(pl.int_range(pl.len()) >= 50).then("outcome"))
    rows = colonnade.train(job, out=tmp_path / "a", data=frames | {"bank": blanked}, **PLAIN).summary["rows"]
    assert (rows["matched"], rows["unlabelled"]) == (850, 50)
    strangers = frames["telco"].with_columns(id="x" + pl.col("id"))
    with pytest.raises(DataError, match="no rows in common"):
        colonnade.train(job, out=tmp_path / "b", data=frames | {"telco": strangers})
    assert not (tmp_path / "b").exists()


def test_resuming_reuses_the_label_noise_and_refuses_any_change(tmp_path):
    job, frames = customers()
    options = {"out": tmp_path / "run", "data": frames, "resume": True, "defence": "none"}
    first, again = (colonnade.train(job, **options).summary for _ in range(2))
    assert again["label_privacy"]["fresh_draws"] == 0 < first["label_privacy"]["fresh_draws"]
    assert first["metrics"] == again["metrics"]
    altered = frames["telco"].with_columns(pl.col("amount") * 2)
    for change, complaint in [
        ({"data": frames | {"telco": altered}}, "telco's table has changed"),
        ({"label_epsilon": 2}, "label_epsilon was 1.0 and is now 2"),
        ({"defence": "filter"}, "defence was 'none'"),
        ({"epochs": 9}, "epochs"),
    ]:
        with pytest.raises(UsageError, match=complaint):
            colonnade.train(job, **options | change)
    with pytest.raises(UsageError, match=r"job\.holdout\.fraction was 0\.2"):
        colonnade.train(job | {"holdout": {"fraction": 0.3}}, **options)


@pytest.mark.parametrize("defence", ["audit", "filter"])
def test_a_drill_measures_the_attack_with_and_without_the_defence(defence, tmp_path):
    job, frames = customers(rows=2500, share=0.2)
    options = {"data": frames, "attack": "mask", "attacker": "telco", "target": "yes", "label_epsilon": "off"}
    defended, plain = (
        colonnade.train(job, out=tmp_path / name, defence=name, **options).summary["attack"]
        for name in (defence, "none")
    )
    assert defended["undefended_success_rate"] == plain["success_rate"] > 0.4
    assert plain["untriggered_rate"] < 0.1


def test_a_drill_reports_the_decisions_that_predict_makes(tmp_path):
    job, frames = customers(rows=2500, share=0.3)
    run = colonnade.train(job, out=tmp_path / "run", data=frames, attack="mask", target="yes")
    victims = held_out(run).filter(pl.col("label") == "no")["id"].to_list()
    lacking = frames | {"telco": frames["telco"].filter(~pl.col("id").is_in(victims))}
    for name, data in (("untriggered_rate", frames), ("without_attacker_rate", lacking)):
        predicted = colonnade.predict(run.folder, data=data).filter(pl.col("id").is_in(victims))
        assert run.summary["attack"][name] == pytest.approx((predicted["prediction"] == "yes").mean())


@pytest.mark.parametrize("attack", ["norm", "direction"])
def test_gradients_give_away_no_more_of_a_label_than_epsilon_allows(attack, tmp_path):
    job, frames = customers(rows=2500, share=0.1)
    # The columns then say nothing of the label, so all that is learnt has leaked. Epsilon 1 allows 0.73.
    frames["bank"] = frames["bank"].with_columns(pl.col("outcome").shuffle(seed=0))
    leak = colonnade.train(job, out=tmp_path / "run", data=frames, attack=attack).summary["attack"]
    assert leak["unprotected_leak_auc"] > 0.95
    assert 0.55 < leak["leak_auc"] < 0.79
