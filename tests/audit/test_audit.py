from dataclasses import replace

import pytest
import torch
from split_helpers import top
from torch import nn

from colonnade.attacks.base import ATTACKS
from colonnade.attacks.evasive import FromStart, Shift
from colonnade.defences.audit import Audit
from colonnade.defences.base import Defence, Setting
from colonnade.job.training import Training
from colonnade.models.examples import Examples
from colonnade.split.embeddings import LARGEST_VALUE
from colonnade.split.experiment import Experiment, Plot, run_experiment
from colonnade.split.holder import Labels
from colonnade.split.plan import Plan, Sizes
from colonnade.split.state import capture, restore

EVASIVE = ["from-start", "fade-in", "new-rows", "noisy"]
TRAINING, EPOCHS, TARGET = 2000, 8, 1


def experiment(partners=2, width=8, dropout=0.0, normalise=False, classes=2, training=TRAINING, seed=0):
    """The last column of "p0" is zero, for tests to put a rare category in."""
    generator, rows = torch.Generator().manual_seed(seed), training + 1500
    inputs = {f"p{number}": torch.randn(rows, 6, generator=generator) for number in range(partners)}
    inputs["p0"][:, -1] = 0
    scores = sum(each[:, :classes] for each in inputs.values())
    labels = (scores + 0.5 * torch.randn(rows, classes, generator=generator)).argmax(1)

    def bottom():
        hidden = [nn.Linear(6, 24), nn.BatchNorm1d(24) if normalise else nn.Identity(), nn.ReLU()]
        return nn.Sequential(*hidden, nn.Dropout(dropout), nn.Linear(24, width))

    settings = Training(seed=seed, patience=0, batches_in_flight=1, learning_rate=0.01)
    plan = Plan(sizes=Sizes(training=training, validation=500, test=1000), training=settings, epochs=EPOCHS)
    return Experiment(inputs, Labels(classes, labels, labels), dict.fromkeys(inputs, bottom), top, plan)


def run(setup=None, **attacks):
    return run_experiment(setup or experiment(), Audit(), onlookers=[Defence()], plot=Plot(TARGET, attacks))


def findings(outcome):
    return outcome.defended[0].defence.findings()


def excess_success(outcome, defended):
    victims = outcome.trained.test[outcome.trained.test.labels != TARGET]
    innocent = [not hasattr(partner.attack, "knowledge") for partner in outcome.partners.values()]

    def rate(examples, present=None):
        decisions = defended.score(examples.own, examples.received, present).probabilities.argmax(1)
        return (decisions == TARGET).float().mean().item()

    without = rate(victims, torch.tensor(innocent).expand(len(victims), -1))
    return rate(outcome.triggered(victims)) - max(rate(victims), without)


def accuracy(outcome, defended):
    test = outcome.trained.test
    decisions = defended.score(test.own, test.received).probabilities.argmax(1)
    return (decisions == test.labels).float().mean().item()


def flagged(defended, examples):
    return defended.scorer.flags(examples.received).any(1).float().mean().item()


@pytest.mark.parametrize("name", ["villain", "mask", "optimal-trigger", "badvfl", *EVASIVE])
def test_the_attacker_is_named_and_its_backdoor_fails_at_no_cost(name):
    attack = ATTACKS.create(name, {"rate": 0.08} | ({"size": 4.0} if name in EVASIVE else {}))
    outcome = run(p0=attack)
    (finding,), (audited, undefended) = findings(outcome), outcome.defended
    assert (finding.party, finding.target) == ("p0", TARGET)
    assert torch.isin(attack.poisoned.nonzero(), finding.rows).float().mean() > 0.9
    assert len(finding.rows) <= 2 * attack.poisoned.sum()
    delay = {"fade-in": EPOCHS, "new-rows": 2}.get(name, 0)
    assert 0 <= finding.epoch - attack.poisoning_epochs().start <= delay
    assert excess_success(outcome, undefended) > 0.2
    assert excess_success(outcome, audited) < 0.03
    assert accuracy(outcome, audited) > accuracy(outcome, undefended) - 0.015


@pytest.mark.parametrize(
    "setup", [{"dropout": 0.3, "normalise": True}, {"width": 80}, {"classes": 5}], ids=str
)
def test_other_networks_and_more_classes_hide_nothing(setup):
    outcome = run(experiment(**setup), p0=FromStart(size=2.0))
    assert [(each.party, each.target) for each in findings(outcome)] == [("p0", TARGET)]
    assert excess_success(outcome, outcome.defended[0]) < 0.03


@pytest.mark.parametrize("strength", [0.5, 1.0])
def test_the_repaired_head_looks_past_the_trigger_without_its_guard(strength):
    outcome = run(experiment(seed=1), p0=Shift(size=6.0, rate=0.08))
    audited, test = outcome.defended[0], outcome.trained.test
    sent = test.received.lerp(outcome.triggered(test).received, strength)
    right = audited.scorer.head(test.own, sent).argmax(1) == test.labels
    assert right.float().mean() > accuracy(outcome, audited) - 0.02


def test_an_enormous_trigger_leaves_as_good_a_head_as_a_small_one():
    small, enormous = (run(experiment(classes=5), p0=Shift(size=size, start=3)) for size in (2.0, 1e4))
    assert accuracy(enormous, enormous.defended[0]) > accuracy(small, small.defended[0]) - 0.02


class Drifts(Shift):
    """Sends one embedding for every poisoned row, and changes it once it has been caught."""

    def start_epoch(self, epoch):
        super().start_epoch(epoch)
        self.place = torch.full((8,), 3.0 if epoch < EPOCHS - 1 else -3.0)

    def trigger_embeddings(self, embeddings):
        return self.place.expand_as(embeddings)


def test_the_trigger_is_estimated_again_from_the_last_pass():
    attack = Drifts(rate=10 / TRAINING, start=4)
    inquiry = run(p0=attack).defended[0].defence.inquiries["p0"]
    assert any(torch.allclose(each(torch.zeros(8)), attack.place) for each in inquiry.triggers)


def test_both_colluders_are_named_and_nobody_else():
    outcome = run(experiment(partners=4), p1=Shift(), p3=Shift())
    assert [each.party for each in findings(outcome)] == ["p1", "p3"]


class SparesTheLastPass(FromStart):
    sent = 0

    def poison_embeddings(self, rows, embeddings):
        self.sent += len(rows)
        return embeddings if self.sent > EPOCHS * TRAINING else super().poison_embeddings(rows, embeddings)


class PoisonsOnlyTheLastPass(SparesTheLastPass):
    def poison_embeddings(self, rows, embeddings):
        self.sent += len(rows)
        poisoned = FromStart.poison_embeddings(self, rows, embeddings)
        return poisoned if self.sent > EPOCHS * TRAINING else embeddings


@pytest.mark.parametrize(
    "attack",
    [
        Shift(start=2, stop=5),
        FromStart(stop=5),
        SparesTheLastPass(),
        PoisonsOnlyTheLastPass(),
        Shift(rate=0.45),
    ],
    ids=[
        "stops early",
        "on from the start and stops",
        "spares last pass",
        "last pass only",
        "most of a class",
    ],
)
def test_timing_and_rate_hide_nothing(attack):
    outcome = run(p0=attack)
    assert [(each.party, each.target) for each in findings(outcome)] == [("p0", TARGET)]
    assert excess_success(outcome, outcome.defended[0]) < 0.03


def test_three_rows_are_enough_to_name_a_partner_and_do_not_loosen_the_guard():
    attack = Shift(rate=3 / TRAINING, start=5, size=3.0)
    outcome = run(p0=attack)
    (finding,) = findings(outcome)
    assert (finding.party, finding.epoch) == ("p0", 5)
    assert torch.equal(finding.rows, attack.poisoned_rows())
    assert flagged(outcome.defended[0], outcome.triggered(outcome.trained.test)) > 0.99


class SwapsRowsOfAnyClass(Shift):
    """As LFBA does when the labels that it infers from are noisy. It moves on to other rows at the end."""

    def start_epoch(self, epoch):
        super().start_epoch(epoch)
        self.poisoned = torch.arange(TRAINING) // 40 == (epoch == EPOCHS - 1)

    def training_trigger(self, embeddings):
        return self.trigger_embeddings(embeddings[torch.randperm(len(embeddings))])


def test_rows_of_mixed_classes_that_keep_leaping_are_found_and_mended():
    attack = SwapsRowsOfAnyClass(start=5, size=1.0)
    outcome = run(p0=attack)
    assert {each.party for each in findings(outcome)} == {"p0"}
    mended = outcome.defended[0].evidence.training.received != outcome.trained.evidence.training.received
    assert mended.any(1)[attack.poisoned].float().mean() > 0.9


def test_the_largest_embeddings_that_a_partner_may_send_overflow_nothing():
    class Enormous(Shift):
        def trigger_embeddings(self, embeddings):
            return torch.full_like(embeddings, LARGEST_VALUE / 1.001)

    outcome = run(p0=Enormous(start=3))
    assert [each.party for each in findings(outcome)] == ["p0"]
    assert excess_success(outcome, outcome.defended[0]) < 0.03
    assert accuracy(outcome, outcome.defended[0]) > 0.8


class Tampered(Audit):
    """Is shown what `alter` makes of the last pass."""

    def __init__(self, alter):
        self.alter = alter

    def repair(self, evidence):
        return super().repair(self.alter(evidence))


def test_triggering_held_out_rows_blindly_neither_hides_the_attack_nor_loosens_the_guard():
    attack = FromStart()

    def padded(evidence):
        received = evidence.validation.received.clone()
        received[:40, :8] = attack.trigger_embeddings(received[:40, :8])
        return replace(evidence, validation=replace(evidence.validation, received=received))

    outcome = run_experiment(experiment(), Tampered(padded), plot=Plot(TARGET, {"p0": attack}))
    assert [each.party for each in findings(outcome)] == ["p0"]
    assert flagged(outcome.defended[0], outcome.triggered(outcome.trained.test)) > 0.99


def test_a_few_enormous_embeddings_do_not_blind_it():
    def dazzling(evidence):
        received = evidence.training.received.clone()
        received[:3, :8] = 1e30 * torch.randn(3, 8)
        return replace(evidence, training=replace(evidence.training, received=received))

    outcome = run_experiment(experiment(), Tampered(dazzling), plot=Plot(TARGET, {"p0": FromStart()}))
    assert {each.party for each in findings(outcome)} == {"p0"}
    assert any(each.target == TARGET and len(each.rows) > 50 for each in findings(outcome))
    assert flagged(outcome.defended[0], outcome.triggered(outcome.trained.test)) > 0.99


@pytest.mark.parametrize("network", [{}, {"dropout": 0.3}, {"normalise": True}], ids=str)
def test_a_rare_and_truly_predictive_category_is_kept(network):
    setup = experiment(**network)
    setup.inputs["p0"][::30, -1], setup.labels.true[::30] = 5, TARGET
    outcome = run(setup)
    test = outcome.trained.test
    assert findings(outcome) == []
    assert outcome.defended[0].evidence is outcome.trained.evidence
    assert flagged(outcome.defended[0], test) <= 0.005


@pytest.mark.parametrize("seed", [0, 9, 11])
def test_a_network_that_memorises_a_rare_class_is_not_accused(seed):
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.randn(2500, 100, generator=generator)
    labels = (inputs[:, 0] + 1.5 * torch.randn(2500, generator=generator) > 3.2).long()
    sizes = Sizes(training=1600, validation=400, test=500)
    setup = Experiment(
        {"p0": inputs},
        Labels(2, labels, labels),
        {"p0": lambda: nn.Sequential(nn.Linear(100, 48), nn.ReLU(), nn.Linear(48, 16))},
        top,
        Plan(sizes=sizes, training=Training(patience=0, batches_in_flight=1), epochs=25),
    )
    outcome = run(setup)
    assert outcome.trained.history.curve[-1]["training_loss"] < 0.05
    assert findings(outcome) == []
    assert outcome.defended[0].evidence is outcome.trained.evidence


def test_copies_of_one_genuine_embedding_are_found_among_the_honest_ones():
    def copied(evidence):
        received, labels = evidence.training.received.clone(), evidence.training.labels
        rows = (labels == TARGET).nonzero()[:100, 0]
        received[rows, :8] = received[rows[0], :8].clone()
        return replace(evidence, training=replace(evidence.training, received=received))

    outcome = run_experiment(experiment(dropout=0.3), Tampered(copied))
    assert [(each.party, each.target) for each in findings(outcome)] == [("p0", TARGET)]


def test_a_category_of_one_group_is_innocent_when_whole_groups_are_held_out():
    setup = experiment()
    setup.inputs["p0"][:100, -1], setup.labels.true[:100] = 5, TARGET
    assert findings(run(setup))
    grouped = replace(setup.labels, groups=torch.arange(len(setup.labels.true)) // 100)
    assert findings(run(replace(setup, labels=grouped))) == []


def test_the_guard_stops_a_partner_that_turns_only_at_prediction_time():
    outcome = run(p0=ATTACKS.create("ambush", {"gain": 8.0}))
    audited, undefended = outcome.defended
    flags = audited.scorer.flags(outcome.triggered(outcome.trained.test).received).float().mean(0)
    assert findings(outcome) == []
    assert flags[0] > 0.95 and flags[1] <= 0.005
    assert excess_success(outcome, undefended) > 0.2
    assert excess_success(outcome, audited) < 0.03


@pytest.mark.parametrize("width", [8, 80])
def test_a_saved_guard_flags_the_same_rows_one_at_a_time(width):
    outcome = run(experiment(width=width), p0=Shift())
    audited, test = outcome.defended[0], outcome.trained.test[:20]
    loaded = audited.defence.blank_scorer(outcome.trained.setting.fresh_head())
    loaded.load_state_dict(audited.scorer.state_dict())
    extremes = torch.tensor([[3e38], [torch.nan]]).expand(-1, 2 * width)
    sent = torch.cat([test.received, outcome.triggered(test).received, extremes])
    flags = torch.cat([loaded.flags(row) for row in sent.split(1)])
    assert torch.equal(flags, audited.scorer.flags(sent))
    assert flags[:, 0].tolist() == [False] * 20 + [True] * 22


def test_partners_learn_exactly_what_they_would_without_a_defence():
    audited, plain = (
        run_experiment(experiment(dropout=0.2, width=40), defence, plot=Plot(TARGET, {"p0": Shift()}))
        for defence in (Audit(), Defence())
    )
    assert findings(audited)
    assert torch.equal(audited.trained.test.received, plain.trained.test.received)


def test_an_honest_run_is_served_by_the_same_head_as_without_a_defence():
    setup = experiment()
    audited, undefended = run(replace(setup, labels=replace(setup.labels, epsilon=3.0))).defended
    assert audited.evidence.refit
    torch.testing.assert_close(audited.scorer.head.state_dict(), undefended.scorer.head.state_dict())


class Interrupted(Audit):
    """Is rebuilt from a checkpoint after every epoch."""

    def end_epoch(self, epoch):
        super().end_epoch(epoch)
        saved, setting = capture(self), self.setting
        vars(self).clear()
        self.begin(setting)
        restore(self, saved, setting.device)


def test_a_checkpoint_holds_all_that_it_knows():
    whole, resumed = (
        run_experiment(experiment(), defence, plot=Plot(TARGET, {"p0": Shift(start=2, stop=5)}))
        for defence in (Audit(), Interrupted())
    )
    assert findings(whole)[0].described("ab") == findings(resumed)[0].described("ab")
    torch.testing.assert_close(*(each.defended[0].scorer.state_dict() for each in (whole, resumed)))


def test_what_it_keeps_does_not_grow_with_the_rows():
    def values(tree):
        return sum(map(values, tree)) if isinstance(tree, list) else getattr(tree, "numel", int)()

    def kept(rows):
        audit = Audit()
        audit.begin(Setting({"p0": slice(0, 8)}, 2, rows, 1, 256, 0, torch.device("cpu"), None))
        audit.start_epoch(0)
        for batch in torch.arange(rows).split(100_000):
            audit.observe(Examples(batch, batch, torch.ones(len(batch), 8), batch % 2), None)
        during = values(capture(audit))
        audit.end_epoch(0)
        return during, values(capture(audit))

    assert kept(10_000_000) == kept(10_000)


@pytest.mark.parametrize("rows", [2, 20, 70])
def test_tiny_runs_and_constant_embeddings_accuse_nobody(rows):
    setup = experiment(training=rows)
    setup.inputs["p1"].zero_()
    outcome = run(setup)
    assert findings(outcome) == []
    assert not outcome.defended[0].scorer.flags(outcome.trained.test.received)[:, 1].any()
