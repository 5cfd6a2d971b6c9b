"""The label holder's side of training: the one training loop."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from colonnade import progress
from colonnade.defences.base import Defence, Evidence, Setting
from colonnade.errors import TrainingError, UsageError
from colonnade.limits import MAX_EMBEDDING_WIDTH
from colonnade.models.adam import Adam
from colonnade.models.bottom import Bottom
from colonnade.models.examples import Examples
from colonnade.models.fitting import TOLERANCE
from colonnade.models.head import Head
from colonnade.models.loss import CrossEntropy
from colonnade.models.metrics import auc
from colonnade.models.running import infer, reseed
from colonnade.models.tracing import slope, trace_top
from colonnade.network.meeting import Seat
from colonnade.split.checkpoints import Checkpoints
from colonnade.split.embeddings import receive_embeddings, side_by_side
from colonnade.split.learner import Learner, precision
from colonnade.split.networks import MakeNetwork, MakeTop, build, output_width
from colonnade.split.plan import Plan, Verdict
from colonnade.split.watch import Watch, relabelled


@dataclass(frozen=True)
class Labels:
    """`released` is all that anything sent to a partner may depend on. It need not cover the test rows."""

    classes: int
    true: Tensor
    released: Tensor
    epsilon: float | None = None
    groups: Tensor | None = None
    """A number for each row's group, where whole groups are held out."""


@dataclass
class History:
    curve: list[dict[str, float | None]] = field(default_factory=list)
    best_epoch: int = 0
    lowest_loss: float = math.inf


@dataclass(frozen=True)
class Trained:
    """What the label holder has when the partners' part is over."""

    setting: Setting
    evidence: Evidence
    test: Examples
    history: History
    own_width: int


class Holder:
    """`own` has a row for each row number in the plan, and no columns if `make_own` is None."""

    def __init__(
        self,
        own: Tensor,
        labels: Labels,
        make_own: MakeNetwork | None,
        make_top: MakeTop,
        plan: Plan,
        defence: Defence,
        onlookers: Sequence[Defence] = (),
    ) -> None:
        self._own, self._labels, self._plan = own, labels, plan
        self._make_own, self._make_top = make_own, make_top
        self._criterion = CrossEntropy(labels.classes, labels.epsilon)
        self._patience = (
            0 if defence.needs_all_epochs or not plan.sizes.validation else plan.training.patience
        )
        self._watch = Watch(defence, onlookers, private=labels.epsilon is not None)
        self._history = History()

    def train(self, seat: Seat, checkpoints: Checkpoints) -> Trained:
        self._channels = seat.channels
        setting, own_width = self._begin(seat)
        parts = {"learner": self._learner, "history": self._history, **self._watch.parts}
        done = self._agree_where_to_resume(checkpoints)
        if done:
            checkpoints.load(done, parts, self._own.device)
        sizes = self._plan.sizes
        with progress.task("Training", (self._plan.epochs - done) * sizes.training) as advance:
            while done < self._plan.epochs and not self._learner.stopped:
                verdict = self._judge(done, self._train_epoch(done, advance))
                for channel in self._channels.values():
                    channel.send_record("verdict", verdict)
                self._learner.end_epoch(verdict)
                self._watch.end_epoch(done)
                done += 1
                checkpoints.save(done, parts)
        self._learner.finish()
        training, validation, test = map(
            self._collect, (sizes.evidence_rows, sizes.validation_rows, sizes.test_rows)
        )
        refit = self._labels.epsilon is not None
        evidence = Evidence(self._head, refit, training, validation, groups=self._labels.groups)
        return Trained(setting, evidence, test, self._history, own_width)

    def _begin(self, seat: Seat) -> tuple[Setting, int]:
        widths = {}
        for party in seat.parties[1:]:
            widths[party] = int(seat.channels[party].receive("width", np.int64, 1)[0])
            if not 1 <= widths[party] <= MAX_EMBEDDING_WIDTH:
                raise seat.channels[party].violation("an embedding width out of range")
        self._blocks = side_by_side(widths)
        training, classes, device = self._plan.training, self._labels.classes, self._own.device
        own, own_width = None, 0
        if self._make_own is not None:
            own, own_width = build(self._make_own, self._own, seat.party, training.seed)

        def head_over(own: torch.nn.Module | None) -> Head:
            width = sum(widths.values()) + own_width
            top = self._make_top(width, classes).to(device)
            if output_width(top, torch.zeros(2, width, device=device), "The top module") != classes:
                raise UsageError(f"The top module must give one logit for each of the {classes} classes.")
            return Head(top, own)

        reseed(training.seed, "top")
        self._head = head_over(own)
        self._bottom = None if own is None else Bottom(own, training.weight_decay)
        self._learner = Learner(self._head, Adam(self._head.top, training.weight_decay), self._bottom)
        setting = Setting(
            self._blocks,
            classes,
            self._plan.sizes.training,
            self._plan.epochs,
            training.batch_size,
            training.seed,
            device,
            lambda: head_over(copy.deepcopy(own)).train(),
            training.batches_in_flight,
        )
        self._watch.begin(setting)
        return setting, own_width

    def _agree_where_to_resume(self, checkpoints: Checkpoints) -> int:
        common = set(checkpoints.held())
        for channel in self._channels.values():
            common &= set(channel.receive("checkpoints", np.int64, range(3)).tolist())
        done = max(common, default=0)
        for channel in self._channels.values():
            channel.send("resume", np.array([done]))
        return done

    def _train_epoch(self, epoch: int, advance: progress.Advance) -> float:
        reseed(self._plan.training.seed, "order", epoch)
        order = torch.randperm(self._plan.sizes.training)
        for channel in self._channels.values():
            channel.send("order", order.numpy().astype(np.int32))
        order = order.to(self._own.device)
        self._watch.start_epoch(epoch)
        total = 0.0
        for batches in self._plan.rounds():
            rows = order[batches[0].start : batches[-1].stop]
            total += self._train_round(epoch, rows, batches)
            advance(len(rows))
        return total / len(order)

    def _train_round(self, epoch: int, rows: Tensor, batches: Sequence[slice]) -> float:
        """The label holder's own network runs while the partners' do, before and after the head's steps."""
        counts, device = [batch.stop - batch.start for batch in batches], rows.device
        own = self._own.index_select(0, rows).split(counts)
        reseed(self._plan.training.seed, "own", epoch, batches[0].start)
        with precision(self._plan, device):
            embedded = self._bottom.embed(own) if self._bottom else own
        received = receive_embeddings(self._channels, self._blocks, len(rows)).to(device)
        released, true = (
            each.index_select(0, rows).split(counts) for each in (self._labels.released, self._labels.true)
        )
        examples = map(Examples, rows.split(counts), own, received.split(counts), released)
        outgoing, inward, losses = zip(
            *map(partial(self._step, epoch), batches, examples, embedded, true), strict=True
        )
        total: float = sum(loss * count for loss, count in zip(losses, counts, strict=True))
        if not math.isfinite(total):
            raise TrainingError("The loss is no longer finite. Lower training.learning_rate.")
        gradients = torch.cat(outgoing).cpu().numpy()
        for party, block in self._blocks.items():
            self._channels[party].send("gradients", gradients[:, block])
        if self._bottom:
            self._bottom.learn(
                embedded, inward, [self._plan.learning_rate(epoch, batch) for batch in batches]
            )
        return total

    def _step(
        self, epoch: int, part: slice, released: Examples, embedded: Tensor, true: Tensor
    ) -> tuple[Tensor, Tensor, float]:
        """The gradients for the partners and for the label holder's own embeddings, and the loss."""
        steering, optimiser, width = self._watch.steering, self._learner.optimiser, released.received.shape[1]
        reseed(self._plan.training.seed, "step", epoch, part.start)
        batch = relabelled(steering, released)
        with precision(self._plan, true.device):
            logits, pullback = trace_top(self._head.top, torch.cat([batch.received, embedded.detach()], 1))
        # A defence may well call `view` on what it is shown.
        shown = logits.contiguous()
        if self._watch.shapes_loss:
            loss, outer = slope(lambda each: steering.loss(each, batch, self._criterion), shown)
        else:
            loss, outer = self._criterion.slope(logits, batch.labels)
        *update, gradients = pullback(outer)
        optimiser.step(update, self._plan.learning_rate(epoch, part))
        outgoing = steering.gradients(gradients[:, :width].contiguous())
        truth = Examples(released.rows, released.own, released.received, true)
        self._watch.observe(truth, batch, shown, (epoch, part.start))
        return outgoing, gradients[:, width:], loss.item()

    def _judge(self, epoch: int, training_loss: float) -> Verdict:
        history, rows = self._history, self._plan.sizes.validation_rows
        validation = self._collect(rows)
        point: dict[str, float | None] = {"epoch": epoch, "training_loss": training_loss}
        history.curve.append(point)
        loss = math.inf
        if len(validation):
            logits = infer(self._head, validation.own, validation.received)
            loss = point["validation_loss"] = (
                self._criterion(logits, self._labels.released[rows]).mean().item()
            )
            # For the report alone: the verdict below must not depend on true labels.
            point["validation_auc"] = auc(validation.labels.cpu().numpy(), logits.softmax(1).cpu().numpy())
        if not self._patience or loss < TOLERANCE * history.lowest_loss:
            history.best_epoch, history.lowest_loss = epoch, min(loss, history.lowest_loss)
        if not self._patience:
            return Verdict(best=False, stop=False)
        return Verdict(best=history.best_epoch == epoch, stop=epoch - history.best_epoch >= self._patience)

    def _collect(self, rows: slice) -> Examples:
        device = self._own.device
        received = receive_embeddings(self._channels, self._blocks, rows.stop - rows.start).to(device)
        numbers = torch.arange(rows.start, rows.stop, device=device)
        return Examples(numbers, self._own[rows], received, self._labels.true[rows])
