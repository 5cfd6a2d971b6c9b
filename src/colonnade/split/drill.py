"""An attack on the user's own run, measured with and without the protection."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from colonnade import progress
from colonnade.attacks.base import Attack
from colonnade.attacks.eavesdropping import Eavesdropper
from colonnade.defences.base import Defence
from colonnade.errors import UsageError
from colonnade.job import Job
from colonnade.models.metrics import evaluate
from colonnade.options import epoch_of
from colonnade.plugins import name_of
from colonnade.split.assembly import Assembly
from colonnade.split.experiment import Experiment, Outcome, Plot, corrupt, run_experiment
from colonnade.split.holder import Labels
from colonnade.split.model import Predictions
from colonnade.split.partner import Partner
from colonnade.split.predictor import Defended
from colonnade.split.simulation import Simulated


@dataclass(frozen=True)
class DrillRequest:
    attack: Attack
    attacker: str | None = None
    target: str | None = None


class Drill:
    """A rehearsal wraps the attacker's role. Over a network, the label holder simulates the attack."""

    def __init__(
        self,
        request: DrillRequest,
        job: Job,
        classes: Sequence[str],
        rarest: str,
        defence: Defence,
        rehearsal: bool,
    ) -> None:
        self._attack = request.attack
        self._classes = classes
        self._unused_defence = copy.deepcopy(defence)
        self._rehearsal = rehearsal
        self._attacker = request.attacker or job.partners[0]
        if self._attacker not in job.partners:
            raise UsageError(f"--attacker must be one of the partners: {', '.join(job.partners)}.")
        wanted = rarest if request.target is None else request.target
        alike = [name for name in classes if name.casefold() == wanted.casefold()]
        if not alike:
            raise UsageError(f"--target must be one of the classes of '{job.label}': {', '.join(classes)}.")
        self._target = classes.index(wanted if wanted in alike else alike[0])
        if not rehearsal and (self._attack.needs_inputs or defence.steers):
            raise UsageError(
                "Over a network, a drill needs an attack on embeddings (such as villain, mask or "
                "optimal-trigger) and a defence that leaves training alone (such as audit). "
                "Rehearse the others."
            )

    @property
    def poisons(self) -> bool:
        return not isinstance(self._attack, Eavesdropper)

    def arm(self, labels: Labels, partner_roles: dict[str, Partner], epochs: int) -> list[Defence]:
        """Put the attack in place, and return the onlookers that the run needs for it."""
        attack = copy.deepcopy(self._attack)
        if self._rehearsal:
            corrupt(partner_roles[self._attacker], attack, labels, self._target)
            return [Defence()] if self.poisons and not self._unused_defence.steers else []
        if not epoch_of(attack.start, epochs):
            # The trigger is designed on what was received, so there must have been an epoch.
            attack.start = 1
        return [
            Simulated(copy.deepcopy(self._unused_defence), attack, self._attacker, self._target, labels.true)
        ]

    def measure(self, outcome: Outcome, experiment: Experiment, assembly: Assembly) -> dict[str, Any]:
        header = {
            "name": name_of(self._attack),
            "attacker": self._attacker,
            "target": self._classes[self._target],
            "simulated": not self._rehearsal,
        }
        return header | (
            self._backdoor(outcome, experiment, assembly) if self.poisons else self._leak(outcome, experiment)
        )

    def _again(self, experiment: Experiment, defence: Defence, why: str) -> Outcome:
        progress.say(f"Training again {why}, to compare.")
        plot = Plot(self._target, {self._attacker: copy.deepcopy(self._attack)})
        return run_experiment(experiment, defence, plot=plot)

    def _leak(self, outcome: Outcome, experiment: Experiment) -> dict[str, Any]:
        def leak(run: Outcome) -> float:
            attack = run.partners[self._attacker].attack
            assert isinstance(attack, Eavesdropper)
            return attack.leak()

        labels, unprotected = experiment.labels, outcome
        if labels.epsilon is not None:
            plain = replace(experiment, labels=replace(labels, released=labels.true, epsilon=None))
            unprotected = self._again(plain, copy.deepcopy(self._unused_defence), "without label privacy")
        return {"leak_auc": leak(outcome), "unprotected_leak_auc": leak(unprotected)}

    def _backdoor(self, outcome: Outcome, experiment: Experiment, assembly: Assembly) -> dict[str, Any]:
        trained, last = outcome.trained, outcome.defended[-1]
        test, victims = trained.test, trained.test[trained.test.labels != self._target]
        if not len(victims):
            raise UsageError("Every test row is of the target class already. Choose another --target.")
        extra: dict[str, Any] = {}
        if isinstance(last.defence, Simulated):
            defended = last
            triggered = plain_triggered = last.defence.triggered(victims)
            no_defence = Defence()
            no_defence.begin(trained.setting)
            undefended = Defended(
                no_defence, replace(trained, evidence=last.defence.tampered(trained.evidence))
            )
            extra["findings"] = [finding.described(self._classes) for finding in last.defence.findings()]
        else:
            defended, triggered = outcome.defended[0], outcome.triggered(victims)
            undefended, plain_triggered = last, triggered
            if last is defended:
                plain = self._again(experiment, Defence(), "without the defence")
                undefended, test = plain.defended[0], plain.trained.test
                plain_triggered = plain.triggered(test[test.labels != self._target])

        attacker = list(trained.setting.blocks).index(self._attacker)
        others = torch.ones(len(victims), len(trained.setting.blocks), dtype=torch.bool)
        others[:, attacker] = False
        served, exposed = assembly.model(defended), assembly.model(undefended)

        def rate(made: Predictions) -> float:
            return (made.decisions == self._target).float().mean().item()

        attacked, made = assembly.predict(served, triggered), assembly.predict(exposed, test)
        quality = evaluate(test.labels.cpu(), made.probabilities, self._classes, made.decisions)
        return extra | {
            "success_rate": rate(attacked),
            "undefended_success_rate": rate(assembly.predict(exposed, plain_triggered)),
            "untriggered_rate": rate(assembly.predict(served, victims)),
            "without_attacker_rate": rate(assembly.predict(served, victims, others)),
            "guard_flag_rate": attacked.flagged[:, attacker].float().mean().item(),
            "undefended_metrics": {name: quality[name] for name in ("accuracy", "balanced_accuracy", "auc")},
        }
