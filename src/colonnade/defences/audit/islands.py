"""The test within one pass: a group of training rows, apart from the rest, where no held-out row goes.

Gradients tell a partner about the labels of training rows, and nothing about held-out ones. So an honest
oddity, such as a rare and truly predictive category, turns up among held-out rows just as often and with
the same labels, and a trigger does not. Groups are chosen from training rows alone, then put to that test.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from colonnade.defences.audit.frame import Frame, quantile
from colonnade.defences.audit.gaussians import Gaussians, scatter, surprise, whitener
from colonnade.models.running import in_chunks

FEWEST_ROWS = 8
STARTS = 20
MOST_SPLITS = 4
REFITS = 3
ALIKE = 0.7
"""Two groups are one if they share this much of their union."""
KNOT_SAMPLE, KNOT_RADIUS = 384, 0.1
MOST_SHALLOWS = 0.1
MOST_STRANGERS, LEAST_FAVOUR, STARK_ODDS = 0.05, 2.0, 10.0
SCARCITY = 4
"""Held-out rows count as missing from a place where they are this many times rarer than training rows."""
APPROACH, THIN, STRAIGHT = 0.65, 0.05, 0.8
PADDED = 1.8
"""The surprise at which held-out rows of other classes count as put there by the partner."""
STRANGER_ALLOWANCE = 4
"""A network that has overfitted puts up to this many times more held-out rows in the wrong class."""
SHORE = 2.0
"""Log odds, either side of even, within which a row belongs to neither the island nor the mainland."""


@dataclass(frozen=True)
class Points:
    places: Tensor
    labels: Tensor
    units: Tensor
    """Rows that share a number were held out, or kept, together, and so count as one."""

    def pick(self, rows: Tensor, frame: Frame) -> "Points":
        return Points(
            frame(self.places[rows]), self.labels[rows], self.units[rows].unique(return_inverse=True)[1]
        )


@dataclass(frozen=True)
class Island:
    """Rows of one class, as the second of two Gaussians. The first is the rest of that class."""

    label: int
    frame: Frame
    shapes: Gaussians
    reach: float
    rows: Tensor
    strength: float
    """The surprise at how held-out rows differ from training rows there."""
    apart: bool
    """Whether few rows lie between it and the rest of the class, and few held-out rows come near."""
    stark: bool
    """Whether it is far from the rest, has one class to itself, and no held-out row of that class."""
    unvisited: bool
    """Whether held-out rows differ by much, and not just beyond doubt."""
    shared: bool
    """Whether honest rows of other classes are there."""

    def holds(self, sent: Points) -> Tensor:
        """A mask of the rows that are on it, given their embeddings as they were sent."""
        within = in_chunks(lambda part: _within(self.shapes, self.reach, self.frame(part)), sent.places)
        return within & (sent.labels == self.label) if self.shared else within


@torch.inference_mode()
def find_islands(
    frame: Frame, training: Points, held_out: Points, hints: Sequence[Tensor], caught: bool
) -> list[Island]:
    """Candidates, most of them innocent. `hints` are masks of training rows that are suspected already.

    Until the partner is `caught`, a group that blends into the rest of its class is of no interest.
    """
    members = [(training.labels == label).nonzero()[:, 0] for label in training.labels.unique()]
    scatters = [scatter(training.places[rows]) for rows in members]
    total, islands = torch.stack(scatters).sum(0), []
    for rows, own in zip(members, scatters, strict=True):
        if len(rows) < 2 * FEWEST_ROWS:
            continue
        places, width = training.places[rows], frame.width
        others = (total - own + width * own / len(rows)) / (len(training.labels) - len(rows) + width)
        starts = [*_splits(places, whitener(others).float()), _knot(places), *(hint[rows] for hint in hints)]
        settled: list[Tensor] = []
        for start in starts:
            fitted = _settle(places, start)
            if fitted and not any(_alike(fitted[1] > 0, each) for each in settled):
                settled.append(fitted[1] > 0)
                if caught or _is_clear(fitted[1]):
                    islands.append(_survey(frame, *fitted, rows, training, held_out))
    return islands


def stand_apart(embeddings: Tensor, of_class: Tensor, suspects: Tensor) -> bool:
    """Whether most suspects can be told from their class in these embeddings of the first rows."""
    inside = suspects[: len(embeddings)][of_class]
    fitted = _settle(Frame.of(embeddings)(embeddings[of_class]), inside)
    return fitted is not None and _alike(fitted[1] > 0, inside)


def _splits(places: Tensor, contrast: Tensor) -> list[Tensor]:
    """Ways to cut one class in two with a plane, the cleanest first.

    Each starts from a row that is far out by the other classes' standard, since poison swells its own.
    """
    centred = places - places.mean(0)
    by_others, by_own = centred @ contrast, centred @ whitener(scatter(places) / len(places)).float()
    ranks = torch.logspace(0.3, math.log10(len(places) / 4), STARTS).long().unique()
    anchors = by_others[by_others.norm(dim=1).topk(int(ranks[-1]) + 1).indices[ranks]]
    inside = (anchors @ by_others.T > anchors.square().sum(1, keepdim=True) / 2).float()
    for points in (by_others, by_others, by_own, by_own, by_own):
        sizes = inside.sum(1, keepdim=True).clamp(1, len(places) - 1)
        near = inside @ points / sizes
        far = -near * sizes / (len(places) - sizes)
        # 0 at the rest's mean, and 1 at the group's.
        along = ((near - far) @ points.T).sub_(((near - far) * far).sum(1, keepdim=True))
        along /= (near - far).square().sum(1, keepdim=True).clamp_min(1e-12)
        inside = (along > 0.5).float()
    sizes, between = inside.sum(1), ((along - 0.5).abs() < 0.15).sum(1)
    blur = (between + 2) / sizes
    shared = inside @ inside.T
    alike = (shared > ALIKE * (sizes + sizes[:, None] - shared)).tolist()
    order, chosen = blur.argsort(stable=True), list[int]()
    for index in order[((sizes >= FEWEST_ROWS) & (blur < 1))[order]].tolist():
        if not any(alike[index][each] for each in chosen):
            chosen.append(index)
    return list(inside[chosen[:MOST_SPLITS]].bool())


def _knot(places: Tensor) -> Tensor:
    """The largest crowd of near copies. No plane cuts it off if it lies among the honest rows."""
    whitened = (places - places.mean(0)) @ whitener(scatter(places) / len(places)).float()
    sample, radius = whitened[:KNOT_SAMPLE], KNOT_RADIUS * math.sqrt(places.shape[1])
    centre = sample[(torch.cdist(sample, sample) < radius).sum(1).argmax()]
    inside: Tensor = (whitened - centre).norm(dim=1) < radius
    return inside


def _alike(one: Tensor, other: Tensor) -> bool:
    return bool((one & other).sum() > ALIKE * (one | other).sum())


def _settle(places: Tensor, inside: Tensor) -> tuple[Gaussians, Tensor] | None:
    """Two Gaussians, and each row's log odds of being the second's, once the rows have chosen sides."""
    for _ in range(REFITS):
        if not FEWEST_ROWS <= inside.sum() <= len(inside) - FEWEST_ROWS:
            return None
        shapes = Gaussians.fit(places, inside.long())
        odds = shapes.left_out_densities(places, inside.long()).diff()[:, 0]
        if torch.equal(odds > 0, inside):
            break
        inside = odds > 0
    return (shapes, odds) if inside.sum() >= FEWEST_ROWS else None


def _is_clear(odds: Tensor) -> bool:
    """Whether few rows lie between the group and the rest of its class."""
    return int((odds.abs() < SHORE).sum()) <= MOST_SHALLOWS * int((odds > 0).sum())


def _within(shapes: Gaussians, reach: float, places: Tensor, odds: float = 0.0) -> Tensor:
    distances = shapes.distances(places)
    return ((shapes.heights - distances / 2).diff()[:, 0] > odds) & (distances[:, 1] < reach)


def _survey(
    frame: Frame, shapes: Gaussians, odds: Tensor, members: Tensor, training: Points, held_out: Points
) -> Island:
    rows, label = members[odds > 0], int(training.labels[members[0]])
    reach = 4 * max(float(quantile(shapes.distances(training.places[rows])[:, 1], 0.9)), frame.width)
    ashore = _within(shapes, reach, training.places, -SHORE).index_copy(0, members, odds > -SHORE)
    kin, strangers = _tallies(training, label, ashore)
    held_kin, held_strangers = _tallies(held_out, label, _within(shapes, reach, held_out.places, -SHORE))
    absent = max(kin.excess_over(held_kin), (kin + strangers).excess_over(held_kin + held_strangers))
    # A partner that triggers held-out rows to fill the gap cannot choose them by label.
    discounted = Tally(held_strangers.there, STRANGER_ALLOWANCE * held_strangers.among)
    mislabelled = discounted.excess_over(strangers)
    padded = mislabelled >= PADDED
    both = absent + mislabelled  # Joined below by Fisher's method.
    approaching = 0 if padded else _approaching(training.places, rows, members[odds <= 0], held_out.places)
    few_approach = SCARCITY * approaching * len(training.labels) <= len(rows) * len(held_out.labels)
    apart = few_approach and _is_clear(odds)
    pure = strangers.there <= MOST_STRANGERS * kin.there and kin.excess_over(strangers) >= LEAST_FAVOUR
    deserted = padded or not (held_kin.there or approaching)
    return Island(
        label,
        frame,
        shapes,
        reach,
        rows,
        strength=max(absent, mislabelled, both - math.log10(1 + both * math.log(10))),
        apart=apart,
        stark=apart and pure and deserted and float(odds[odds > 0].median()) >= STARK_ODDS,
        unvisited=padded or SCARCITY * held_kin.share < kin.share,
        shared=not padded and SCARCITY * held_strangers.share > strangers.share,
    )


def _approaching(places: Tensor, rows: Tensor, kin: Tensor, held_out: Tensor) -> int:
    """How many held-out rows lie most of the way out to `rows`. `kin` are the other rows of their class.

    Rows that a network has memorised form an island too, but along a direction that new rows also take.
    They are strung out along it, or lie straight beyond their kin. Copies of one vector are neither.
    """
    others = places[torch.ones(len(places), dtype=torch.bool).index_fill(0, rows, False)]
    centre, whiten = others.mean(0), whitener(scatter(others) / len(others)).float()
    way, way_to_kin = ((places[each].mean(0) - centre) @ whiten for each in (rows, kin))
    ruler = whiten @ way / way.square().sum().clamp_min(1e-12)
    if (places[rows] @ ruler).std() < THIN and torch.cosine_similarity(way, way_to_kin, dim=0) < STRAIGHT:
        return 0
    return int(((held_out - centre) @ ruler > APPROACH).sum())


@dataclass(frozen=True)
class Tally:
    there: int
    among: int

    @property
    def share(self) -> float:
        return self.there / max(1, self.among)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.there + other.there, self.among + other.among)

    def excess_over(self, other: "Tally") -> float:
        """The surprise that so many are there, if the true share is the same as `other`'s."""
        return surprise(self.there, self.there + other.there, self.among / max(1, self.among + other.among))


def _tallies(points: Points, label: int, there: Tensor) -> list[Tally]:
    """For the rows of one class, and for all the others."""

    def count(rows: Tensor) -> int:
        return int(points.units[rows].bincount().count_nonzero())

    return [
        Tally(count(rows & there), count(rows)) for rows in (points.labels == label, points.labels != label)
    ]
