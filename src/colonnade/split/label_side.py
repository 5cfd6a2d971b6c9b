"""What the label holder does before and after the training loop."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from colonnade import progress
from colonnade.job import Job
from colonnade.privacy.ledger import Ledger
from colonnade.split.assembly import Assembly
from colonnade.split.choices import Choices
from colonnade.split.concluding import Picture, conclude
from colonnade.split.drill import Drill
from colonnade.split.experiment import Experiment, Outcome
from colonnade.split.holder import Holder, Trained
from colonnade.split.labelling import Labelling
from colonnade.split.networks import top_maker
from colonnade.split.partner import Partner
from colonnade.split.predictor import Defended
from colonnade.split.preparing import Prepared
from colonnade.split.saved import save_holder
from colonnade.storage import RunFolder
from colonnade.tables.table import Table


@dataclass
class Result:
    summary: dict[str, Any]
    pictures: list[Picture] = field(default_factory=list)


class LabelSide:
    def __init__(self, job: Job, table: Table, choices: Choices, rehearsal: bool) -> None:
        self._job, self._choices, self._rehearsal = job, choices, rehearsal
        self.labelling = labelling = Labelling.of(job, table, choices.settings)
        self.drill: Drill | None = None
        if choices.drill:
            self.drill = Drill(
                choices.drill, job, labelling.classes, labelling.rarest, choices.defence, rehearsal
            )

    def holder(
        self, everyone: Mapping[str, Prepared], partners: dict[str, Partner], folder: RunFolder
    ) -> Holder:
        choices, name = self._choices, self._job.label_holder
        self._prepared = prepared = everyone[name]
        plan = prepared.start.plan
        if self._rehearsal or self.labelling.epsilon is None:
            # Otherwise this waits until the partners have gone, for stopping would tell them of true labels.
            self.labelling.require_two_classes(prepared)
        # A rehearsal sends nothing, so its draws serve only to resume it.
        ledger = Ledger(
            folder.private(name) / "rehearsal.sqlite" if self._rehearsal else choices.settings.ledger
        )
        labels, self._privacy = self.labelling.release(
            prepared, ledger, choices.settings.data_set, choices.device
        )
        own = prepared.inputs.to(choices.device)
        featured = {party: each for party, each in everyone.items() if each.encoder.width}
        self._experiment = Experiment(
            {party: partners[party].inputs if party in partners else own for party in featured},
            labels,
            {party: choices.network(party, each) for party, each in featured.items()},
            top_maker(choices.code.top),
            plan,
            name,
        )
        self._onlookers = self.drill.arm(labels, partners, plan.epochs) if self.drill else []
        networks, top = self._experiment.networks, self._experiment.top
        return Holder(own, labels, networks.get(name), top, plan, choices.defence, self._onlookers)

    def finish(
        self, trained: Trained, partners: Mapping[str, Partner], folder: RunFolder, result: Result
    ) -> None:
        choices, prepared, summary = self._choices, self._prepared, result.summary
        self.labelling.require_two_classes(prepared)
        private = folder.private(self._job.label_holder)
        with progress.task("Fitting the serving model", 3) as advance:
            defended = [Defended(each, trained) for each in (choices.defence, *self._onlookers)]
            assembly = Assembly(prepared, self.labelling, trained)
            advance(1)
            if self.drill:
                outcome = Outcome(trained, defended, partners)
                summary["attack"] = self.drill.measure(outcome, self._experiment, assembly)
            advance(1)
            conclusion = conclude(assembly, defended[0], private)
        plan = prepared.start.plan
        save_holder(private, conclusion.model, plan, choices.code, choices.defence, choices.defence_options)
        result.pictures = conclusion.pictures
        summary |= conclusion.summary | {"label_privacy": self._privacy}
        summary["rows"]["unlabelled"] = prepared.table.unlabelled
        summary["training"] |= {
            "epochs_run": len(trained.history.curve),
            "defence": choices.record["defence"],
            "best_epoch": trained.history.best_epoch,
            "curve": trained.history.curve,
        }
