import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from verifier_tools.tuning import budget as bounds
from verifier_tools.tuning.budget import ClusteredSample, FarBudget, measure_sample

BUDGET = FarBudget(0.05)


def test_required_size_matches_order_statistics():
    # Of n old and n new scores, the top j are all new with probability C(n, j) / C(2n, j).
    def is_within_budget(n):
        excess_count = n // 20 + 1
        return math.comb(n, excess_count) / math.comb(2 * n, excess_count) <= 0.05

    assert next(filter(is_within_budget, range(1, 999))) == 80
    assert [ClusteredSample(n, n).find_required_size(BUDGET) for n in (0, 30)] == [80, 80]
    assert [ClusteredSample(n, n).find_max_accepted(BUDGET) for n in (79, 80)] == [-1, 0]


def test_design_effect_equals_cluster_size_at_full_correlation():
    event_counts, cluster_sizes = np.array([10, 0] * 50), np.full(100, 10)
    assert bounds.compute_design_effect(event_counts, cluster_sizes) == pytest.approx(10, 0.01)


def test_single_speaker_never_is_within_budget():
    sample = measure_sample(np.arange(5000.0), np.zeros(5000, int), BUDGET)
    assert sample.find_max_accepted(BUDGET) == -1


@given(st.integers(2, 300), st.integers(1, 20), st.sampled_from([0.01, 0.05, 0.3, 0.9]))
def test_max_accepted_decreases_with_confidence(speaker_count, cluster_size, max_far):
    sample = ClusteredSample(speaker_count * cluster_size, speaker_count, math.sqrt(cluster_size))
    loose, strict = (sample.find_max_accepted(FarBudget(max_far, level)) for level in (0.8, 0.99))
    assert strict <= loose < max_far * sample.trial_count


@pytest.mark.parametrize("speaker_count,cluster_size,correlation", [(400, 1, 0), (80, 15, 0.5)])
@pytest.mark.slow
def test_budget_holds_at_stated_confidence(speaker_count, cluster_size, correlation):
    rng, budget = np.random.default_rng(0), FarBudget(0.05, 0.9)
    speakers = np.arange(speaker_count).repeat(cluster_size)

    def draw_scores():
        speaker_effects = rng.normal(0, math.sqrt(correlation), speaker_count)[speakers]
        return speaker_effects + rng.normal(0, math.sqrt(1 - correlation), len(speakers))

    naive_count = ClusteredSample(len(speakers), len(speakers)).find_max_accepted(budget)
    within_budget, realised_fars = [], []
    for _ in range(300):
        old, new = draw_scores(), draw_scores()
        if (count := int(measure_sample(old, speakers, budget).find_max_accepted(budget))) >= 0:
            rates = [np.mean(new > np.sort(old)[-1 - k]) for k in (count, naive_count)]
            within_budget.append(np.less_equal(rates, budget.max_far))
            realised_fars.append(rates[0])
    clustered_coverage, naive_coverage = np.mean(within_budget, axis=0)
    assert len(within_budget) > 290 and clustered_coverage >= 0.9 and np.mean(realised_fars) > 0.02
    assert not correlation or naive_coverage < 0.85
