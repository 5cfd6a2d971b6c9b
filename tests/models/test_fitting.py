import torch
from torch import nn

from colonnade.models.examples import Examples
from colonnade.models.fitting import fit_head
from colonnade.models.head import Head
from colonnade.models.tabular import top_network


def around(centres, rows, noise):
    labels = torch.randint(len(centres), (rows,))
    received = centres[labels] + noise * torch.randn(rows, centres.shape[1])
    return Examples(torch.arange(rows), received[:, :0], received, labels)


def accuracy(logits, examples):
    return (logits.argmax(1) == examples.labels).float().mean().item()


def test_a_head_fitted_on_overfitted_embeddings_is_near_the_best_possible():
    torch.manual_seed(0)
    centres = 1.8 * torch.randn(10, 20)
    training, validation, test = (
        around(centres, rows, noise) for rows, noise in [(7000, 2.4), (800, 3.0), (20_000, 3.0)]
    )
    head = fit_head(Head(top_network(20, 10)), training, validation)
    best = accuracy(-torch.cdist(test.received, centres), test)
    assert accuracy(head(test.own, test.received), test) > best - 0.025


def test_a_head_with_batch_normalisation_keeps_its_statistics():
    torch.manual_seed(0)
    centres = 100 + 3 * torch.randn(3, 8)
    training, validation, test = (around(centres, 500, 1.0) for _ in range(3))
    head = fit_head(Head(nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, 3))), training, validation)
    assert accuracy(head(test.own, test.received), test) > 0.95
