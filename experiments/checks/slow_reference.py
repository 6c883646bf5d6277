"""The engine against exchanging umbrella chains, on studies with several modes. Seeds can agree and all be wrong.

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


def compared(draws, reference):
    """On the worst parameter: the reference's mass beyond the draws, the draws beyond the reference's central 99.9%,
    and the greatest gap between their distribution functions.
    """
    rows = []
    for ours, theirs in zip(np.sort(draws, 0).T, reference.values.T, strict=True):
        order = theirs.argsort()
        below = np.interp(ours, theirs[order], np.cumsum(reference.weights[order]))
        unseen = np.mean((below < 0.0005) | (below > 0.9995))
        rows.append([below[0] + 1 - below[-1], unseen, np.abs(below - np.linspace(0, 1, len(ours))).max()])
    return np.max(rows, 0)


def main(names):
    for name in names:
        study = cases.copy(int(name)) if name.isdecimal() else cases.hard(name)
        draws = element_draws(fitting.fit(study, progress=False)).to_numpy()
        missed, unseen, gap = compared(draws, umbrella_posterior(study))
        print(
            f"{name}: the fit misses {missed:.1%} of the reference, and the reference {unseen:.1%} of the fit; "
            f"their distribution functions differ by at most {gap:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or list(HARD))
