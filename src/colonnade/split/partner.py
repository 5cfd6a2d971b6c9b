"""A partner's side of training. It sees row numbers and gradients, and sends embeddings."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from colonnade.attacks.base import Attack
from colonnade.models.bottom import Bottom
from colonnade.models.running import in_chunks, infer, reseed
from colonnade.network.channel import Channel
from colonnade.network.meeting import Seat
from colonnade.split.checkpoints import Checkpoints
from colonnade.split.embeddings import send_embeddings
from colonnade.split.learner import Learner, precision
from colonnade.split.networks import MakeNetwork, build
from colonnade.split.plan import Plan, Verdict


class Partner:
    """`inputs` has a row for each row number in the plan. A drill calls `turn` before `train`."""

    def __init__(self, name: str, inputs: Tensor, make: MakeNetwork, plan: Plan, source: str = "") -> None:
        self.name = name
        self.inputs = inputs
        self.plan = plan
        self.network, self.width = build(make, inputs, name, plan.training.seed)
        self._bottom = Bottom(self.network, plan.training.weight_decay)
        self.learner = Learner(self.network, self._bottom)
        # The base class alters nothing.
        self.attack = Attack()
        self.epochs_run = 0
        self._sender = f"{name} ({source})" if source else name
        self._attacking = False

    def turn(self, attack: Attack) -> None:
        self.attack, self._attacking = attack, True

    def embed(self, rows: Tensor | slice) -> Tensor:
        """Honest embeddings, in evaluation mode."""
        return infer(self.network, self.inputs[rows])

    def train(self, seat: Seat, checkpoints: Checkpoints) -> None:
        channel, sizes = seat.to_hub, self.plan.sizes
        parts = {"learner": self.learner, "attack": self.attack}
        channel.send("width", np.array([self.width]))
        channel.send("checkpoints", np.array(checkpoints.held(), np.int64))
        done = int(channel.receive("resume", np.int64, 1)[0])
        if done not in (0, *checkpoints.held()):
            raise channel.violation("an epoch to resume from that this party does not hold")
        if done:
            checkpoints.load(done, parts, self.inputs.device)
        while done < self.plan.epochs and not self.learner.stopped:
            self._train_epoch(channel, done)
            self._send(channel, self.embed(sizes.validation_rows))
            self.learner.end_epoch(channel.receive_record("verdict", Verdict))
            done += 1
            checkpoints.save(done, parts)
        self.epochs_run = done
        self.learner.finish()
        reseed(self.plan.training.seed, self.name, "last pass")
        rows = torch.arange(sizes.evidence_rows.stop, device=self.inputs.device)
        self._send(channel, in_chunks(self._forward, rows, self.inputs[sizes.evidence_rows]))
        self._send(channel, self.embed(sizes.validation_rows))
        self._send(channel, self.embed(sizes.test_rows))

    def _train_epoch(self, channel: Channel, epoch: int) -> None:
        order = torch.from_numpy(receive_permutation(channel, "order", self.plan.sizes.training))
        order = order.to(self.inputs.device)
        if self._attacking:
            reseed(self.plan.training.seed, self.name, epoch)
            self.attack.start_epoch(epoch)
        for batches in self.plan.rounds():
            self._train_round(channel, epoch, order, batches)

    def _train_round(self, channel: Channel, epoch: int, order: Tensor, batches: Sequence[slice]) -> None:
        device, attack = self.inputs.device, self.attack
        reseed(self.plan.training.seed, self.name, epoch, batches[0].start)
        rows = [order[batch] for batch in batches]
        with precision(self.plan, device):
            inputs = [attack.poison_inputs(part, self.inputs.index_select(0, part)) for part in rows]
            sent = list(map(attack.poison_embeddings, rows, self._bottom.embed(inputs)))
        with torch.no_grad():
            message = torch.cat(sent)
        self._send(channel, message)
        returned = channel.receive("gradients", np.float32, batches[-1].stop - batches[0].start, self.width)
        gradients = torch.from_numpy(returned).to(device).split([len(part) for part in rows])
        if self._attacking:
            reseed(self.plan.training.seed, self.name, epoch, batches[0].start, "gradients")
            for part, gradient in zip(rows, gradients, strict=True):
                self.attack.see_gradients(part, gradient)
        factor = attack.learning_rate_factor()
        self._bottom.learn(
            sent, gradients, [self.plan.learning_rate(epoch, batch) * factor for batch in batches]
        )

    def _forward(self, rows: Tensor, inputs: Tensor) -> Tensor:
        embeddings = self.network(self.attack.poison_inputs(rows, inputs)).float()
        return self.attack.poison_embeddings(rows, embeddings)

    def _send(self, channel: Channel, embeddings: Tensor) -> None:
        send_embeddings(channel, embeddings, self._sender)


def receive_permutation(channel: Channel, tag: str, rows: int) -> np.typing.NDArray[np.int64]:
    order = channel.receive(tag, np.int32, rows).astype(np.int64)
    if order.min() < 0 or order.max() >= rows or np.bincount(order).max() > 1:
        raise channel.violation("row numbers that repeat or lie outside the agreed set")
    return order
