import copy

import numpy as np
import polars as pl
import pytest
import torch
from torch import nn

from colonnade.models.bottom import Bottom
from colonnade.models.loss import CrossEntropy
from colonnade.models.tabular import party_network, top_network
from colonnade.models.tracing import slope, trace_top
from colonnade.tables.encoding import Encoder


@pytest.fixture
def table():
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    frame = pl.DataFrame({"amount": random.normal(size=9000), "region": random.choice(list("abc"), 9000)})
    encoder = Encoder.fit(frame)
    return party_network(encoder, 5), torch.from_numpy(encoder.transform(frame))


def test_a_table_networks_gradients_are_autograds(table):
    network, inputs = table
    batches, outer = inputs[:192].reshape(3, 64, -1), torch.randn(3, 64, 5)
    embeddings, pullback = network.trace(batches)
    stacked = pullback(outer)
    for place, batch in enumerate(batches):
        torch.testing.assert_close(embeddings[place], network(batch))
        expected = torch.autograd.grad((network(batch) * outer[place]).sum(), list(network.parameters()))
        torch.testing.assert_close([each[place] for each in stacked], expected, atol=1e-4, rtol=1e-4)


def test_the_default_tops_gradients_are_autograds():
    torch.manual_seed(0)
    top, inputs, outer = top_network(7, 3), torch.randn(50, 7), torch.randn(50, 3)
    # Wrapping hides the kind of network, so autograd is used.
    (logits, pullback), (expected, automatic) = trace_top(top, inputs), trace_top(nn.Sequential(top), inputs)
    torch.testing.assert_close(logits, expected)
    torch.testing.assert_close(pullback(outer), automatic(outer))


@pytest.mark.parametrize("epsilon", [None, 0.5, 3.0])
@pytest.mark.parametrize("size", [1.0, 200.0])
def test_the_losss_slope_is_autograds(epsilon, size):
    torch.manual_seed(0)
    criterion, logits, labels = CrossEntropy(4, epsilon), size * torch.randn(50, 4), torch.randint(4, (50,))
    expected = slope(lambda each: criterion(each, labels).mean(), logits)
    torch.testing.assert_close(criterion.slope(logits, labels), expected)


@pytest.mark.parametrize("alter", [lambda sent: sent, lambda sent: sent * torch.tensor([0, 1, -2, 1, 1])])
@pytest.mark.parametrize("sizes", [[64] * 4, [64, 64, 64, 9], [64, 64, 64, 65]])
def test_a_stacked_round_takes_the_same_steps_as_its_batches_one_by_one(table, sizes, alter):
    stacked, inputs = table
    batches, gradients = inputs[: sum(sizes)].split(sizes), torch.randn(sum(sizes), 5).split(sizes)
    plain, before = nn.Sequential(copy.deepcopy(stacked)), stacked(batches[0])
    for network in (stacked, plain):
        bottom = Bottom(network, 1e-4)
        bottom.learn(list(map(alter, bottom.embed(batches))), gradients, [0.01, 0.02, 0.01, 0.005])
    assert not torch.allclose(stacked(batches[0]), before, atol=0.01)
    torch.testing.assert_close(stacked(batches[0]), plain(batches[0]), atol=1e-3, rtol=0)
