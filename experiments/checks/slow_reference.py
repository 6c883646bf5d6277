"""The engine against a slow reference, on studies with several modes. Seeds can agree and all be wrong.

usage: python -m experiments.checks.slow_reference [CASE...]
A case is a hard study's name, or a resampled copy's number.
"""

import sys

import numpy as np

import fitting
from experiments.checks import cases
from experiments.checks.agreement import HARD
from experiments.checks.umbrella import umbrella_posterior
from fitting.analysis.contrasts import element_draws

SEVERAL_MODES = ["108", "125", "156", "181"]  # resampled copies


def compared(draws, values, weights):
    """On the worst parameter: the reference's mass beyond the draws, the draws beyond the reference, and the greatest
    gap between their distribution functions.
    """
    rows = []
    for ours, theirs in zip(np.sort(draws, 0).T, values.reshape(weights.size, -1).T, strict=True):
        order = theirs.argsort()
        below = np.interp(ours, theirs[order], np.cumsum(weights.ravel()[order]) / weights.sum())
        unseen = np.mean((ours < theirs.min()) | (ours > theirs.max()))
        rows.append([below[0] + 1 - below[-1], unseen, np.abs(below - np.linspace(0, 1, len(ours))).max()])
    return np.max(rows, 0)


def main(names):
    for name in names:
        study = cases.copy(int(name)) if name.isdecimal() else cases.hard(name)
        fit, (values, weights) = fitting.fit(study, progress=False), umbrella_posterior(study)
        missed, unseen, gap = compared(element_draws(fit).to_numpy(), values, weights)
        half = weights.shape[1] // 2
        own_gap = compared(values[:, half:].reshape(-1, values.shape[-1]), values[:, :half], weights[:, :half] > 0)[2]
        print(
            f"{name}, with modes {[round(mode['weight'], 2) for mode in fit.run['modes']]}:",
            f"the fit misses {missed:.1%} "
            f"of the reference, and the reference {unseen:.1%} of the fit; their distribution functions differ by at "
            f"most {gap:.3f}, and those of the reference's two halves by {own_gap:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or [*HARD, *SEVERAL_MODES])
