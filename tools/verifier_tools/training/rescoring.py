"""Fit the weights that rank the hypothesis, its competitors and the null candidate."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from verifier.fixed_point import SCORE_UNITS_PER_NAT
from verifier.scoring.rescoring import TERMS, WEIGHT_BITS
from verifier.units import Doubles, Ints

# Without transcripts, the ranking uses only the acoustic score.
PRIOR = {"phone_score": 0.8, "nothing": -2.0, "nothing_by_mismatch": 1.0}
PRIOR_STRENGTH = 2.0
# A list's terms, [candidates, terms], and the index of the reference candidate.
RankingExample = tuple[Ints, int]


def fit_rescoring(lists: Sequence[RankingExample], subset: Sequence[str] = TERMS) -> dict[str, int]:
    """Fit a conditional logit over each candidate list. Terms outside `subset` get weight 0."""
    prior = np.array([PRIOR.get(term, 0) for term in TERMS])
    weights, mask = prior, np.isin(TERMS, subset)
    if lists:
        terms = np.zeros((len(lists), max(len(t) for t, _ in lists), len(TERMS)))
        padding = np.full(terms.shape[:2], -1e9)
        for row, (values, _) in enumerate(lists):
            terms[row, : len(values)] = values * mask / SCORE_UNITS_PER_NAT
            padding[row, : len(values)] = 0
        references = np.arange(len(lists)), np.array([index for _, index in lists])

        def compute_loss(weights: Doubles) -> tuple[float, Doubles]:
            log_probs, deviation = log_softmax(terms @ weights + padding, axis=1), weights - prior
            gradient = np.einsum("nc,nct->t", np.exp(log_probs), terms) - terms[references].sum(0)
            penalty = PRIOR_STRENGTH * deviation @ deviation
            return penalty - log_probs[references].sum(), gradient + 2 * PRIOR_STRENGTH * deviation

        weights = minimize(compute_loss, prior, jac=True, method="L-BFGS-B").x
    quantised = np.rint(weights * mask * (1 << WEIGHT_BITS)).astype(int)
    return dict(zip(TERMS, quantised.tolist(), strict=True))
