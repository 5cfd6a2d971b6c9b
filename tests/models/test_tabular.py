import time

import numpy as np
import polars as pl
import pytest
import torch
from torch import nn

from colonnade.models.metrics import auc
from colonnade.models.running import in_chunks, is_stateless, tuned_for
from colonnade.models.tabular import default_epochs, dense_inputs, party_network, top_network
from colonnade.split.model import PartnerModel
from colonnade.split.preparing import encode
from colonnade.tables.encoding import Encoder


def encoded(frame):
    encoder = Encoder.fit(frame)
    return encoder, torch.from_numpy(encoder.transform(frame))


@pytest.fixture
def frame():
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "amount": np.where(random.random(4000) < 0.1, np.nan, random.normal(size=4000)),
            "tariff": random.integers(0, 60, 4000).astype(float),
            "region": random.choice(["north", "south", "east"], 4000),
        }
    )


def held_out_auc(network, inputs, labels):
    labels = torch.from_numpy(labels).long()
    optimiser = torch.optim.Adam([weight for weight in network.parameters() if weight.requires_grad], 1e-2)
    for _ in range(200):
        rows = torch.randint(3000, (256,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(inputs[rows]), labels[rows]).backward()
        optimiser.step()
    return auc(labels[3000:], network(inputs[3000:]).softmax(1).detach())


def test_scattered_exact_values_are_learnt(frame):
    encoder, inputs = encoded(frame)
    network = nn.Sequential(party_network(encoder, 16), top_network(16, 2))
    assert held_out_auc(network, inputs, (frame["tariff"] % 3 == 0).to_numpy()) > 0.99


def test_embeddings_stay_useful_when_gradients_teach_nothing(frame):
    encoder, inputs = encoded(frame)
    party = party_network(encoder, 16).requires_grad_(False)
    for weight in party.parameters():
        weight.zero_()
    labels = ((frame["tariff"] > 30) ^ (frame["region"] == "north")).to_numpy()
    assert held_out_auc(nn.Sequential(party, top_network(16, 2)), inputs, labels) > 0.98


def test_any_input_gives_finite_embeddings_and_every_column_a_modest_gradient(frame):
    encoder, inputs = encoded(frame)
    network = party_network(encoder, 4)
    for value in (-3.0, 0.5, 1e30, -np.inf):
        assert network(torch.full((2, encoder.width), value)).isfinite().all()
    before = inputs.clone()
    (gradients,) = torch.autograd.grad(network(inputs.requires_grad_()).sum(), inputs)
    assert (gradients.abs().mean(0) > 0).all()
    assert gradients.abs().max() < 100
    assert torch.equal(inputs, before)


def test_saved_weights_restore_the_network(frame):
    encoder, inputs = encoded(frame)
    saved, fresh = party_network(encoder, 8), party_network(Encoder.from_dict(encoder.to_dict()), 8)
    fresh.load_state_dict(saved.state_dict())
    assert torch.equal(fresh(inputs), saved(inputs))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("columns", [[], ["same"], ["same", "blank", "word"]])
def test_a_table_where_nothing_varies_gives_one_embedding(columns):
    frame = pl.DataFrame({"same": [1.0] * 9, "blank": [float("nan")] * 9, "word": ["a"] * 9})
    encoder, inputs = encoded(frame.drop(set(frame.columns) - set(columns)))
    embeddings = party_network(encoder, 3)(inputs)
    torch.testing.assert_close(embeddings, embeddings[:1].expand(9, 3))


def test_dense_inputs_are_the_numbers_then_one_hot_categories(frame):
    encoder, inputs = encoded(frame)
    expand = dense_inputs(encoder)
    expected = torch.cat([inputs[:, :3], nn.functional.one_hot(inputs[:, 3].long(), 4)], 1)
    assert expand.width == 7
    torch.testing.assert_close(expand(inputs), expected)


def test_larger_tables_get_fewer_epochs_but_never_too_few_to_compare():
    epochs = [default_epochs(rows, 256) for rows in (10, 30_000, 1_000_000, 10_000_000)]
    assert epochs == sorted(set(epochs), reverse=True)
    assert epochs[2] >= 8


def test_rows_that_share_the_cores_get_the_same_embeddings(frame):
    many = pl.concat([frame] * 40)
    encoder = Encoder.fit(many)
    inputs, network = encode(encoder, many, np.arange(len(many))), party_network(encoder, 4)
    assert torch.equal(inputs, torch.from_numpy(encoder.transform(many)))
    with tuned_for([inputs]):
        shared, alone = (in_chunks(network, inputs, pure=pure) for pure in (True, False))
    assert torch.equal(shared, alone)
    assert not shared.requires_grad
    assert is_stateless(network.eval())


class Forgetful(nn.Module):
    def forward(self, inputs):
        self.kept = inputs
        time.sleep(0.01)
        return self.kept


def test_a_users_module_that_keeps_state_is_not_shared_between_threads(frame):
    encoder, inputs = encoded(pl.concat([frame] * 40))
    model = PartnerModel("", {}, encoder, nn.Sequential(Forgetful()).eval())
    with tuned_for([inputs]):
        assert torch.equal(model.embed(inputs), inputs)
