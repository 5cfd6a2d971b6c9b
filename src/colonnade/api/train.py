"""`colonnade.train`."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from colonnade import progress
from colonnade.api.manifest import write_manifest
from colonnade.api.session import open_meeting, own_settings
from colonnade.api.sources import local_sources
from colonnade.attacks.base import ATTACKS, Attack
from colonnade.defences.base import DEFENCES, Defence
from colonnade.errors import UsageError
from colonnade.job import JobSource, load_job
from colonnade.job.section import parse
from colonnade.job.training import Training
from colonnade.models.running import choose_device
from colonnade.plugins import name_of
from colonnade.report.training import write_partner_notice, write_training_report
from colonnade.split.choices import Choices
from colonnade.split.disclosure import label_disclosure, training_disclosure
from colonnade.split.drill import DrillRequest
from colonnade.split.journal import open_folder
from colonnade.split.networks import OwnNetwork, OwnTop
from colonnade.split.run import TrainingRun
from colonnade.split.saved import OwnCode
from colonnade.storage import PathLike, Run, write_json
from colonnade.tables.loading import TableSource, load_table

DEFAULT_DEFENCE = "audit"


def train(
    job: JobSource,
    *,
    out: PathLike,
    data: Mapping[str, TableSource] | None = None,
    as_party: str | None = None,
    key: PathLike | None = None,
    settings: PathLike | None = None,
    defence: str | Defence = DEFAULT_DEFENCE,
    defence_options: Mapping[str, Any] | None = None,
    label_epsilon: float | str | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    device: str | None = None,
    modules: Mapping[str, OwnNetwork] | None = None,
    top: OwnTop | None = None,
    attack: str | Attack | None = None,
    attack_options: Mapping[str, Any] | None = None,
    attacker: str | None = None,
    target: object = None,
) -> Run:
    """Train a split network, and write the model, `summary.json` and `report.html` to `out`.

    Without `as_party` this is a rehearsal of all parties. `data` replaces the job's files by party.
    `label_epsilon` is above 0 and up to 20, or "off". `modules` replaces parties' networks and `top` the
    label holder's head. `attack` runs a drill. A model that predicts one class for everyone is still
    saved, and `summary["failure"]` says so.
    """
    job = load_job(job)
    overrides = {name: value for name, value in (("epochs", epochs), ("seed", seed)) if value is not None}
    parse(Training, overrides, "train")
    if attack is None and (attacker is not None or target is not None or attack_options):
        raise UsageError("--attacker, --target and --attack-option are for a drill. Add --attack NAME.")
    if attack is not None and as_party not in (None, job.label_holder):
        raise UsageError(f"Over a network, only the label holder ({job.label_holder}) runs a drill.")
    for party in modules or ():
        job.require_party(party)
    drill = None
    if attack is not None:
        chosen = ATTACKS.create(attack, attack_options) if isinstance(attack, str) else attack
        drill = DrillRequest(chosen, attacker, None if target is None else str(target))
    choices = Choices(
        own_settings(job, as_party, settings, label_epsilon=label_epsilon),
        choose_device(device),
        DEFENCES.create(defence, defence_options) if isinstance(defence, str) else copy.deepcopy(defence),
        dict(defence_options or {}),
        OwnCode(modules or {}, top, None if isinstance(defence, str) else defence),
        drill,
        overrides,
        {
            "defence": name_of(defence),
            "defence_options": dict(defence_options or {}),
            "attack": drill and [name_of(drill.attack), drill.attacker, drill.target],
            "attack_options": dict(attack_options or {}),
        },
    )
    folder = open_folder(Path(out), resume)

    disclosure = training_disclosure(job)
    meeting = open_meeting(
        job, "train", as_party=as_party, key=key, settings=choices.settings, disclosure=disclosure
    )
    sources = local_sources(job, meeting, data)
    tables = {party: load_table(job, party, source) for party, source in sources.items()}
    run = TrainingRun(job, tables, choices, folder, meeting.rehearsal)
    notices = []
    if run.label_side:
        labelling = run.label_side.labelling
        notices.append(label_disclosure(labelling.epsilon, len(labelling.classes)))
        progress.say(notices[0])
        if unlabelled := tables[job.label_holder].unlabelled:
            progress.say(f"{unlabelled:,} rows have a blank '{job.label}' and are left out.")
    result = run.play(meeting)

    summary: dict[str, Any] = result.summary | {"disclosure": disclosure + notices}
    write_training_report(folder.report, summary, result.pictures)
    for party in {finding["party"] for finding in summary.get("findings", ())}:
        write_partner_notice(folder.private(job.label_holder) / f"notice_for_{party}.html", summary, party)
    write_json(folder.summary, summary)
    write_manifest(folder, "train", job, drill=drill is not None and meeting.rehearsal)
    return Run(folder.path, summary)
