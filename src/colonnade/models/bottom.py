"""Training a party's network a round at a time. All batches of a round are embedded with the same weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from colonnade.models.adam import Adam
from colonnade.models.tabular import TableNetwork
from colonnade.models.tracing import Pullback, dot, gradients_of, in_full_precision


class Bottom(Adam):
    """The optimiser of one party's network. Call `embed`, then `learn`."""

    def __init__(self, network: nn.Module, weight_decay: float) -> None:
        super().__init__(network, weight_decay)
        self._network = network
        self._traced: tuple[Sequence[Tensor], Pullback] | None = None

    def embed(self, batches: Sequence[Tensor]) -> Sequence[Tensor]:
        if not (isinstance(self._network, TableNetwork) and in_full_precision(batches[0])):
            return [self._network(batch).float() for batch in batches]
        # The rows that pad a short batch get no gradient, and so teach nothing.
        stacked, pullback = self._network.trace(pad_sequence(list(batches), batch_first=True))
        embeddings = [
            padded[: len(batch)].requires_grad_() for padded, batch in zip(stacked, batches, strict=True)
        ]
        self._traced = embeddings, pullback
        return embeddings

    def learn(self, sent: Sequence[Tensor], gradients: Sequence[Tensor], rates: Sequence[float]) -> None:
        """One step for each batch. All are differentiated first, at the weights that embedded them.

        `gradients` are for `sent`, which is what `embed` gave or what an attack made of that.
        """
        updates: Sequence[Sequence[Tensor]]
        if self._traced is None:
            updates = [self.differentiate(dot(*pair)) for pair in zip(sent, gradients, strict=True)]
        else:
            (embeddings, pullback), self._traced = self._traced, None
            if any(each is not honest for each, honest in zip(sent, embeddings, strict=True)):
                gradients = gradients_of(dot(torch.cat(list(sent)), torch.cat(list(gradients))), embeddings)
            stacked = pullback(pad_sequence(list(gradients), batch_first=True))
            updates = list(zip(*(gradient.unbind() for gradient in stacked), strict=True))
        for update, rate in zip(updates, rates, strict=True):
            self.step(update, rate)
