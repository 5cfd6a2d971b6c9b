from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from protocol_helpers import Recorder
from split_helpers import bottom, held_out_probabilities, synthetic, top
from torch import nn

from colonnade.attacks.base import ATTACKS
from colonnade.defences.base import DEFENCES, Defence
from colonnade.errors import TrainingError, UsageError
from colonnade.models.running import batches, reseed
from colonnade.models.tabular import top_network
from colonnade.network.rehearsal import Rehearsal
from colonnade.split.checkpoints import CheckpointFiles
from colonnade.split.experiment import Plot, run_experiment
from colonnade.split.holder import Labels

EVERY_DEFENCE = sorted(DEFENCES.built_in())


def train_in_one_piece(experiment):
    """An ordinary PyTorch loop over the whole network, from the same weights and in the same order."""
    plan, seed = experiment.plan, experiment.plan.training.seed
    names = experiment.partners + ["holder"] * ("holder" in experiment.inputs)
    bottoms = nn.ModuleList()
    for name in names:
        reseed(seed, name, "weights")
        bottoms.append(bottom())
    reseed(seed, "top")
    head = top(6 * len(names), experiment.labels.classes)

    def forward(rows):
        return head(
            torch.cat(
                [net(experiment.inputs[name][rows]) for net, name in zip(bottoms, names, strict=True)], 1
            )
        )

    optimiser = torch.optim.Adam(
        [*bottoms.parameters(), *head.parameters()], weight_decay=plan.training.weight_decay
    )
    for epoch in range(plan.epochs):
        reseed(seed, "order", epoch)
        order = torch.randperm(plan.sizes.training)
        for part in batches(len(order), plan.training.batch_size):
            optimiser.param_groups[0]["lr"] = plan.learning_rate(epoch, part)
            optimiser.zero_grad()
            nn.functional.cross_entropy(forward(order[part]), experiment.labels.true[order[part]]).backward()
            optimiser.step()
    return forward(plan.sizes.test_rows).softmax(1).detach()


@settings(max_examples=8)
@given(partners=st.integers(1, 8), own=st.booleans(), classes=st.integers(2, 5), seed=st.integers(0, 99))
def test_split_training_equals_the_same_network_in_one_piece(partners, own, classes, seed):
    experiment = synthetic(partners, own, classes, epochs=2, seed=seed, batches_in_flight=1)
    split = held_out_probabilities(run_experiment(experiment, Defence()))
    torch.testing.assert_close(split, train_in_one_piece(experiment), atol=1e-4, rtol=0)


def test_the_seed_alone_decides_the_model_and_the_callers_generator_is_untouched():
    experiment = synthetic(dropout=0.3)
    before = torch.get_rng_state()
    first, again = (held_out_probabilities(run_experiment(experiment, Defence())) for _ in range(2))
    assert torch.equal(before, torch.get_rng_state())
    other = replace(experiment, plan=synthetic(seed=1).plan)
    assert torch.equal(first, again)
    assert not torch.equal(first, held_out_probabilities(run_experiment(other, Defence())))


@pytest.mark.parametrize("in_flight", [1, 3, 64])
def test_it_learns_with_any_number_of_batches_in_flight(in_flight):
    outcome = run_experiment(synthetic(epochs=12, batches_in_flight=in_flight), Defence())
    assert (held_out_probabilities(outcome).argmax(1) == outcome.trained.test.labels).float().mean() > 0.85


def test_early_stopping_ends_with_the_best_epochs_weights():
    experiment = synthetic(epochs=60, patience=2, schedule="constant")
    noise = torch.randint(2, (600,), generator=torch.Generator().manual_seed(0))
    outcome = run_experiment(replace(experiment, labels=Labels(2, noise, noise)), Defence())
    history, validation = outcome.trained.history, outcome.trained.evidence.validation
    assert len(history.curve) == history.best_epoch + 3 < 60
    loss = nn.functional.cross_entropy(
        outcome.trained.evidence.head(validation.own, validation.received), validation.labels
    )
    assert loss.item() == pytest.approx(history.curve[history.best_epoch]["validation_loss"])


def randomised(labels, seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.where(torch.rand(len(labels), generator=generator) < 0.27, 1 - labels, labels)


class Gossip(Defence):
    """Tries to pass true labels on, through its own state and through torch's generator."""

    seen = 0.0

    def observe(self, batch, logits):
        self.seen = batch.labels.float().mean().item()
        torch.rand(int(batch.labels.sum()))

    def gradients(self, gradients):
        return gradients + 1e-3 * self.seen * torch.rand(())


def sent_to_partners(experiment, defence):
    frames = []
    meeting = Rehearsal(
        "holder",
        experiment.partners,
        lambda party, peer, transport: Recorder(transport, frames) if party == "holder" else transport,
    )
    run_experiment(experiment, defence, meeting=meeting)
    return frames


@pytest.mark.parametrize("name", [*EVERY_DEFENCE, "gossip"])
def test_partners_receive_the_same_for_any_true_labels_behind_the_same_noisy_ones(name):
    experiment = synthetic(partners=3, epochs=8, dropout=0.2, patience=2)
    released = randomised(experiment.labels.true, 0)

    def frames(true, released):
        defence = Gossip() if name == "gossip" else DEFENCES.create(name)
        return sent_to_partners(replace(experiment, labels=Labels(2, true, released, 1.0)), defence)

    first = frames(experiment.labels.true, released)
    assert first == frames(randomised(released, 1), released)
    assert first != frames(experiment.labels.true, randomised(released, 2))


class Crash(Exception):  # noqa: N818
    pass


class Fuse:
    def __init__(self, transport, sends):
        self.transport, self.sends = transport, sends
        self.receive = transport.receive

    def send(self, frame):
        self.sends -= 1
        if self.sends < 0:
            raise Crash
        self.transport.send(frame)


@pytest.mark.parametrize(
    ("defence", "attack"),
    [
        *((name, "villain") for name in EVERY_DEFENCE),
        *(("none", name) for name in sorted(ATTACKS.built_in())),
    ],
)
def test_resumed_equals_uninterrupted(defence, attack, tmp_path):
    experiment = synthetic(partners=3, epochs=8, dropout=0.2, batches_in_flight=4)
    true = experiment.labels.true
    experiment = replace(experiment, labels=Labels(2, true, randomised(true, 0), 1.0))

    def run(**options):
        plot = Plot(1, {"partner0": ATTACKS.create(attack)})
        outcome = run_experiment(experiment, DEFENCES.create(defence), plot=plot, **options)
        triggered = outcome.triggered(outcome.trained.test)
        return held_out_probabilities(outcome), outcome.defended[0].score(
            triggered.own, triggered.received
        ).probabilities

    def files(party):
        return CheckpointFiles(tmp_path / party)

    # An epoch takes a partner three sends and the label holder four, so each run gets a little further.
    for victim, sends in [("partner1", 9), ("holder", 8), ("partner0", 12), ("holder", 5)]:
        meeting = Rehearsal(
            "holder",
            experiment.partners,
            lambda party, peer, transport, victim=victim, sends=sends: (
                Fuse(transport, sends) if party == victim else transport
            ),
        )
        with pytest.raises(Crash):
            run(checkpoints=files, meeting=meeting)
    assert 7 in files("holder").held()
    for resumed, whole in zip(run(checkpoints=files), run(), strict=True):
        assert torch.equal(resumed, whole)


class Divide(nn.Module):
    def forward(self, inputs):
        return inputs / 0


def test_a_non_finite_embedding_names_the_party():
    experiment = synthetic()
    networks = {**experiment.networks, "partner1": lambda: nn.Sequential(bottom(), Divide())}
    with pytest.raises(TrainingError, match=r"partner1: .*non-finite"):
        run_experiment(replace(experiment, networks=networks), Defence())


def test_a_module_of_the_wrong_size_is_refused_before_training():
    experiment = synthetic()
    with pytest.raises(UsageError, match="partner0's module does not fit"):
        run_experiment(
            replace(experiment, networks={**experiment.networks, "partner0": lambda: nn.Linear(5, 2)}),
            Defence(),
        )
    with pytest.raises(UsageError, match="one logit for each of the 2 classes"):
        run_experiment(replace(experiment, top=lambda width, classes: nn.Linear(width, 3)), Defence())


def test_a_row_without_a_partner_does_not_depend_on_that_partners_block():
    outcome = run_experiment(synthetic(epochs=8), Defence())
    test, defended = outcome.trained.test, outcome.defended[0]
    present = torch.tensor([[False, True]]).expand(len(test), 2)
    altered = test.received.clone()
    altered[:, :6] = 50
    without = defended.score(test.own, test.received, present).probabilities
    assert torch.equal(without, defended.score(test.own, altered, present).probabilities)
    assert (without.argmax(1) == test.labels).float().mean() > 0.65


class Flattener(Defence):
    def loss(self, logits, batch, criterion):
        return criterion(logits.view(-1).view_as(logits), batch.labels).mean()

    def gradients(self, gradients):
        return gradients.view(-1).view_as(gradients)

    def observe(self, batch, logits):
        self.latest = logits.view(-1)


def test_a_defence_can_view_what_it_is_shown_in_another_shape():
    experiment = replace(synthetic(), top=top_network)
    flattened, plain = (
        held_out_probabilities(run_experiment(experiment, each)) for each in (Flattener(), Defence())
    )
    torch.testing.assert_close(flattened, plain, atol=1e-4, rtol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", EVERY_DEFENCE)
def test_every_defence_trains_on_cuda(name):
    experiment = synthetic(partners=3, epochs=12)
    true = experiment.labels.true.cuda()
    inputs = {party: tensor.cuda() for party, tensor in experiment.inputs.items()}
    outcome = run_experiment(
        replace(experiment, inputs=inputs, labels=Labels(2, true, true)), DEFENCES.create(name)
    )
    assert held_out_probabilities(outcome).isfinite().all()
