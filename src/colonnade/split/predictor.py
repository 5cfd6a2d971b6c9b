"""The label holder's finished model: the defence's scorer, and a head for when partners are absent."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from colonnade.defences.base import Defence, Evidence, Scorer
from colonnade.models.fitting import fit_head
from colonnade.models.head import Head
from colonnade.models.running import in_chunks, is_stateless, reseed
from colonnade.models.tabular import top_network
from colonnade.split.holder import Trained


class PartialHead(nn.Module):
    """Scores a row from whichever partners are present. It is told which those are."""

    owner: Tensor

    def __init__(
        self, blocks: Mapping[str, slice], classes: int, own: nn.Module | None, own_width: int
    ) -> None:
        super().__init__()
        widths = torch.tensor([block.stop - block.start for block in blocks.values()])
        self.register_buffer("owner", torch.repeat_interleave(widths), persistent=False)
        self.partners = len(blocks)
        self.head = Head(top_network(len(self.owner) + len(blocks) + own_width, classes), copy.deepcopy(own))

    def forward(self, own: Tensor, received: Tensor, present: Tensor) -> Tensor:
        logits: Tensor = self.head(own, self._masked(received, present))
        return logits

    def fit(self, evidence: Evidence) -> None:
        def with_absences(received: Tensor) -> Tensor:
            rows, device = len(received), received.device
            # One partner is always absent. Half the rows lose others too, at a rate of their own.
            rate = (2 * torch.rand(rows, 1, device=device) - 1).clamp(min=0)
            present = torch.rand(rows, self.partners, device=device) >= rate
            present.scatter_(1, torch.randint(self.partners, (rows, 1), device=device), False)
            return self._masked(evidence.augment(received) if evidence.augment else received, present)

        fit_head(self.head, evidence.training, evidence.validation, with_absences)

    def _masked(self, received: Tensor, present: Tensor) -> Tensor:
        return torch.cat([received * present[:, self.owner], (~present).float()], 1)


@dataclass(frozen=True)
class Scores:
    probabilities: Tensor
    used: Tensor
    """Rows by partners: whose embedding counted. A partner that is present but not used was flagged."""


class Predictor(nn.Module):
    def __init__(self, scorer: Scorer, partial: PartialHead) -> None:
        super().__init__()
        self.scorer = scorer
        self.partial = partial
        self._shareable = is_stateless(self.eval())

    def score(self, own: Tensor, received: Tensor, present: Tensor | None = None) -> Scores:
        """`present` is rows by partners, by default everyone. An absent partner's block must be finite."""
        if present is None:
            present = torch.ones(len(own), self.partial.partners, dtype=torch.bool, device=own.device)
        used = in_chunks(self._usable, received, present, pure=self._shareable)
        return Scores(in_chunks(self._probabilities, own, received, used, pure=self._shareable), used)

    def _usable(self, received: Tensor, present: Tensor) -> Tensor:
        flags = self.scorer.flags(received)
        return present if flags is None else present & ~flags

    def _probabilities(self, own: Tensor, received: Tensor, used: Tensor) -> Tensor:
        logits: Tensor = self.scorer(own, received)
        lacking = ~used.all(1)
        if lacking.any():
            logits[lacking] = self.partial(own[lacking], received[lacking], used[lacking])
        return logits.softmax(1)


class Defended:
    """What one defence makes of a finished run. The partial head is fitted only if it is needed."""

    def __init__(self, defence: Defence, trained: Trained) -> None:
        self.defence = defence
        self._setting = setting = trained.setting
        reseed(setting.seed, "serve")
        self.evidence = defence.repair(trained.evidence)
        scorer = defence.serve(self.evidence)
        partial = PartialHead(setting.blocks, setting.classes, scorer.head.own, trained.own_width)
        self._predictor = Predictor(scorer, partial.to(setting.device))
        self._complete = False

    @property
    def scorer(self) -> Scorer:
        return self._predictor.scorer

    def predictor(self, partial: bool = True) -> Predictor:
        """Without `partial`, the caller must have another model for rows that lack a partner."""
        if partial and not self._complete:
            reseed(self._setting.seed, "partial")
            self._predictor.partial.fit(self.evidence)
            self._complete = True
        return self._predictor

    def score(self, own: Tensor, received: Tensor, present: Tensor | None = None) -> Scores:
        if not self._complete:
            scores = self._predictor.score(own, received, present)
            if scores.used.all():
                return scores
        return self.predictor().score(own, received, present)
