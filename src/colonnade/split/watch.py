"""The defences at the label holder, arranged so that true labels cannot reach a partner."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from colonnade.defences.base import Defence, Setting
from colonnade.models.examples import Examples
from colonnade.models.running import reseed


class Watch:
    """`steering` shapes the loss and the outgoing gradients; `local` defences see true labels.

    Under label privacy `steering` is a separate copy of the defence, which is handed randomised labels
    only. Torch's generator is reseeded before each of its turns, so the copies share no state at all.
    `onlookers` are further defences that watch the same run and never steer it.
    """

    def __init__(self, defence: Defence, onlookers: Sequence[Defence], private: bool) -> None:
        self.local = [defence, *onlookers]
        self.steering = defence
        if private:
            self.steering = copy.deepcopy(defence) if defence.steers else Defence()
        self.parts = {"defence": defence} | {f"onlooker {n}": other for n, other in enumerate(onlookers)}
        if private:
            self.parts["steering"] = self.steering

    def begin(self, setting: Setting) -> None:
        self._seed, self._epochs = setting.seed, setting.epochs
        for defence in self.parts.values():
            reseed(self._seed, "defence")
            defence.begin(setting)

    def start_epoch(self, epoch: int) -> None:
        begun = epoch >= self.steering.first_epoch(self._epochs)
        self.shapes_loss = begun and type(self.steering).loss is not Defence.loss
        for defence in self.parts.values():
            reseed(self._seed, "start", epoch)
            defence.start_epoch(epoch)

    def observe(self, truth: Examples, steered: Examples, logits: Tensor, moment: tuple[int, int]) -> None:
        for defence in self.local:
            reseed(self._seed, "observe", moment)
            if defence is self.steering:
                defence.observe(steered, logits)
            else:
                defence.observe(relabelled(defence, truth), logits)
        if self.steering is not self.local[0] and self.steering.steers:
            reseed(self._seed, "observe", moment)
            self.steering.observe(steered, logits)

    def end_epoch(self, epoch: int) -> None:
        for defence in self.parts.values():
            reseed(self._seed, "end", epoch)
            defence.end_epoch(epoch)


def relabelled(defence: Defence, batch: Examples) -> Examples:
    labels = defence.relabel(batch)
    return batch if labels is batch.labels else replace(batch, labels=labels)
