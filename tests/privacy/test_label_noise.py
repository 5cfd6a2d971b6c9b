import math

import numpy as np
import polars as pl
import pytest
from scipy.stats import chi2_contingency, chisquare

from colonnade.privacy.label_draws import note_plain_labels, release_labels, spent_label_epsilon
from colonnade.privacy.labels import default_epsilon, keep_probability, randomise
from colonnade.privacy.ledger import Ledger

IDS = pl.Series([f"c{number}" for number in range(2000)])
LABELS = np.arange(2000) % 2


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger.sqlite")


def release(ledger, data_set="people", column="y", classes=("a", "b"), epsilon=1.0, ids=IDS, labels=LABELS):
    return release_labels(ledger, data_set, column, classes, epsilon, ids, labels)


@pytest.mark.parametrize(("classes", "epsilon"), [(2, 1.0), (2, 0.1), (10, default_epsilon(10)), (5, 3.0)])
def test_randomised_response_has_its_stated_distribution(classes, epsilon):
    for label in (0, classes - 1):
        counts = np.bincount(randomise(np.full(60_000, label), classes, epsilon), minlength=classes)
        odds = np.where(np.arange(classes) == label, math.exp(epsilon), 1.0)
        assert chisquare(counts, odds / odds.sum() * 60_000).pvalue > 1e-7
        assert keep_probability(epsilon, classes) == pytest.approx(odds[label] / odds.sum())


def test_repeating_a_job_reuses_its_draws_in_any_order_and_costs_nothing(ledger):
    first = release(ledger)
    again = release(ledger, ids=IDS.reverse()[:1500], labels=LABELS[::-1][:1500])
    assert (first.fresh, again.fresh, again.cumulative_epsilon) == (2000, 0, 1.0)
    assert np.array_equal(again.labels, first.labels[::-1][:1500])


def test_changed_labels_do_not_show_and_new_people_are_no_further_charge(ledger):
    first = release(ledger)
    assert release(ledger, ids=IDS + "new").cumulative_epsilon == 1.0
    changed = LABELS.copy()
    changed[:100] ^= 1
    refresh = release(ledger, ids=pl.concat([IDS, IDS[:5] + "newer"]), labels=np.append(changed, [1] * 5))
    assert (refresh.fresh, refresh.changed, refresh.cumulative_epsilon) == (5, 100, 1.0)
    assert np.array_equal(refresh.labels[:2000], first.labels)


def test_releasing_changed_labels_is_a_further_charge(ledger):
    release(ledger)
    refresh = release(ledger, labels=1 - LABELS, epsilon=1.25)
    assert (refresh.fresh, refresh.changed) == (2000, 0)
    assert np.mean(refresh.labels == 1 - LABELS) == pytest.approx(keep_probability(1.25, 2), abs=0.05)
    assert spent_label_epsilon(ledger, "people") == {"y": 2.25}


@pytest.mark.parametrize(
    ("change", "cumulative"),
    [
        ({"epsilon": 0.5}, 1.5),
        ({"classes": ("a", "c")}, 2.0),
        ({"column": "z"}, 1.0),
        ({"data_set": "b"}, 1.0),
    ],
)
def test_anything_else_gets_independent_draws(ledger, change, cumulative):
    first, second = release(ledger), release(ledger, **change)
    assert (second.fresh, second.cumulative_epsilon) == (2000, cumulative)
    flips = 2 * (first.labels != LABELS) + (second.labels != LABELS)
    assert chi2_contingency(np.bincount(flips).reshape(2, 2)).pvalue > 1e-7


def test_respelling_the_job_resets_nothing(ledger):
    first = release(ledger, column="has_left")
    reordered = release(ledger, column="Has Left", classes=("b", "a"), labels=1 - LABELS)
    assert reordered.fresh == 0
    assert np.array_equal(reordered.labels, 1 - first.labels)
    assert release(ledger, column="has_left", ids=IDS.str.to_uppercase()).cumulative_epsilon == 2.0


def test_there_is_no_bound_after_a_run_without_label_privacy(ledger):
    note_plain_labels(ledger, "people", "y")
    assert release(ledger).cumulative_epsilon == math.inf
