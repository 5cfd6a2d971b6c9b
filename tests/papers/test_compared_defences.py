from dataclasses import replace
from pathlib import Path

import pytest
import torch
from split_helpers import held_out_probabilities, synthetic
from torch import nn

from colonnade.attacks.base import ATTACKS
from colonnade.defences.base import DEFENCES, Defence
from colonnade.errors import UsageError
from colonnade.models.loss import CrossEntropy
from colonnade.models.paper_mlps import image_top
from colonnade.models.running import weights_of
from colonnade.split.experiment import Plot, run_experiment
from colonnade.split.holder import Labels
from colonnade.split.predictor import Defended

QUICK = {
    "filter": {"min_updates": 300},
    "fg": {},
    "abl": {},
    "anp": {"iterations": 20},
    "cae": {},
    "vflip": {},
}
EXAMPLES = Path(__file__).parents[2] / "examples"


def served_by(defence, outcome):
    defence.begin(outcome.trained.setting)
    return Defended(defence, outcome.trained)


def success(defended, outcome):
    test = outcome.trained.test
    victims = outcome.triggered(test[test.labels == 0])
    return defended.score(victims.own, victims.received).probabilities.argmax(1).float().mean()


def test_every_defence_has_the_same_number_of_usable_candidates():
    for name in QUICK:
        candidates = DEFENCES.built_in()[name].tuning_candidates
        assert len({repr(vars(DEFENCES.create(name, options))) for options in candidates}) == 4


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize("name", QUICK)
def test_each_defence_learns_and_scores_the_same_once_reloaded(name, private):
    experiment = synthetic(partners=3, epochs=8)
    true = experiment.labels.true
    if private:
        flipped = torch.rand(len(true), generator=torch.Generator().manual_seed(0)) < 0.12
        experiment = replace(experiment, labels=Labels(2, true, true ^ flipped, 2.0))
    options = QUICK[name] | ({"purify": "flagged"} if name == "vflip" else {})
    outcome = run_experiment(experiment, DEFENCES.create(name, options))
    test, setting = outcome.trained.test, outcome.trained.setting
    probabilities = held_out_probabilities(outcome)
    assert (probabilities.argmax(1) == test.labels).float().mean() > 0.75

    fresh = DEFENCES.create(name, options)
    fresh.begin(setting)
    scorer = fresh.blank_scorer(setting.fresh_head()).eval()
    scorer.load_state_dict(outcome.defended[0].scorer.state_dict())
    torch.testing.assert_close(scorer(test.own, test.received).softmax(1), probabilities)


def test_fg_clips_each_row_to_the_nearest_sorted_noise():
    torch.manual_seed(0)
    setting = run_experiment(synthetic(epochs=1), Defence()).trained.setting
    true = torch.randn(300, 12)

    def fake(**options):
        defence = DEFENCES.create("fg", options)
        defence.begin(setting)
        return defence.gradients(true)

    assert (fake() == true).float().mean() < 0.5
    assert (fake() - true).norm() < (fake(candidates=1) - true).norm() < 0.6 * true.norm()
    assert fake(spread=0.25).std() == pytest.approx(0.25, abs=0.02)


def test_abl_holds_the_loss_near_gamma_and_then_unlearns_the_easiest_rows():
    defence = DEFENCES.create("abl", {"isolate_at": 5, "share": 0.03, "gamma": 0.4})
    free = DEFENCES.create("abl", {"isolate_at": 5, "gamma": 0.0})
    experiment = synthetic(epochs=7, schedule="constant", batches_in_flight=1)
    outcome = run_experiment(experiment, defence)
    run_experiment(experiment, free)
    assert defence.losses.mean() == pytest.approx(0.4, abs=0.1)
    assert free.losses.mean() < 0.2
    assert defence.losses[defence.isolated].max() <= defence.losses[~defence.isolated].min()
    assert defence.isolated.sum() == 12

    rows = outcome.trained.evidence.training
    logits = torch.zeros(len(rows), 2, requires_grad=True)
    defence.loss(logits, rows, CrossEntropy(2)).backward()
    assert torch.equal(logits.grad.gather(1, rows.labels[:, None])[:, 0] > 0, defence.isolated)


@pytest.mark.parametrize("normalised", [False, True])
def test_anp_prunes_some_units_of_a_copy_of_the_head(normalised):
    experiment = synthetic()
    outcome = run_experiment(replace(experiment, top=image_top) if normalised else experiment, Defence())
    before = weights_of(outcome.trained.evidence.head)
    defence = DEFENCES.create("anp", {"iterations": 60, "threshold": 0.9, "epsilon": 0.8})
    after = served_by(defence, outcome).scorer.head.state_dict()
    torch.testing.assert_close(outcome.trained.evidence.head.state_dict(), before, rtol=0, atol=0)
    changed = {name: after[name] != before[name] for name in before}
    assert 0 < changed["top.0.weight"].float().mean() < 1
    assert all((after[name][where] == 0).all() for name, where in changed.items())


def test_cae_trains_on_labels_that_mislead_and_decodes_them():
    defence = DEFENCES.create("cae")
    outcome = run_experiment(synthetic(epochs=8), defence)
    test, head = outcome.trained.test, outcome.trained.evidence.head
    assert 0.5 < defence.soft_labels[0, 1] < 0.95
    assert (head(test.own, test.received).argmax(1) == test.labels).float().mean() < 0.2
    assert (held_out_probabilities(outcome).argmax(1) == test.labels).float().mean() > 0.8


def test_vflip_flags_and_undoes_a_trigger_that_the_other_parties_contradict():
    experiment = synthetic(partners=3, rows=1800, epochs=6)
    common = experiment.inputs["holder"]
    labels = (common[:, 0] > 0).long()
    inputs = {party: common + 0.3 * noise for party, noise in experiment.inputs.items()}
    experiment = replace(experiment, inputs=inputs, labels=Labels(2, labels, labels))
    plot = Plot(1, {"partner0": ATTACKS.create("villain", {"beta": 100.0, "rate": 0.01})})
    outcome = run_experiment(experiment, Defence(), plot=plot)
    defended = served_by(DEFENCES.create("vflip"), outcome)
    assert success(outcome.defended[0], outcome) > 0.8
    assert success(defended, outcome) < 0.3


def test_vflip_says_when_there_are_too_few_parties_to_vote():
    with pytest.warns(UserWarning, match="can flag nobody"):
        run_experiment(synthetic(partners=1, epochs=1), DEFENCES.create("vflip", {"epochs": 1}))
    with pytest.raises(UsageError, match="two parties"):
        run_experiment(synthetic(partners=1, own=False), DEFENCES.create("vflip"))


def test_anp_refuses_a_head_with_nothing_to_prune():
    with pytest.raises(UsageError, match="hidden layer"):
        run_experiment(replace(synthetic(), top=nn.Linear), DEFENCES.create("anp"))


def test_the_example_attack_works_and_the_example_defence_weakens_it():
    attack = ATTACKS.create(f"{EXAMPLES}/own_attack.py:Spike")
    defence = DEFENCES.create(f"{EXAMPLES}/own_defence.py:Fence", {"margin": 1.5})
    experiment = synthetic(partners=1, rows=3000, epochs=8)
    outcome = run_experiment(experiment, defence, onlookers=[Defence()], plot=Plot(1, {"partner0": attack}))
    defended, undefended = (success(each, outcome) for each in outcome.defended)
    assert undefended > 0.9
    assert defended < undefended - 0.2
