"""Whether fits from different seeds converge and agree, on hard studies and on fresh ones.

usage: python -m experiments.checks.agreement PART [FIRST LAST]
PART is one of `PARTS`. FIRST and LAST run only that range of its studies, or of its seeds for `hard`.
Two fits disagree if over 3% of one's draws lie outside the other's range on any parameter, or their log evidences
differ by over 0.5.
"""

import itertools
import sys
from typing import NamedTuple

import numpy as np

import fitting
from experiments.checks import cases
from fitting.analysis.contrasts import element_draws
from fitting.batch.engine import Work, run_many
from fitting.pipeline import infer
from fitting.single import as_fit

MAX_OUTSIDE, MAX_EVIDENCE_GAP, MAX_SHORTFALL = 0.03, 0.5, 0.3
# The best log evidence that was known for each.
HARD = {
    "copy_16": -2691.0,
    "copy_42": -2989.1,
    "copy_28": -2908.6,
    "copy_7": -2928.0,
    "fit_b": -2881.4,
    "many_regions": -3683.2,
}
PARTS = {  # the studies, and the seeds for each
    "hard": (cases.hard, list(HARD), range(20)),
    "copies": (cases.copy, range(200), range(3)),
    "shapes": (cases.shape, range(60), range(3)),
    "steep": (cases.steep, range(30), range(2)),
    "goal_ratings": (cases.goal_ratings, range(1), range(6)),
    "effects": (cases.with_effects, ["copy_16", "copy_42", "copy_28"], range(4)),
}


class Outcome(NamedTuple):
    trusted: bool
    log_evidence: float
    draws: np.ndarray
    high_alpha: float  # the share above 8, where Yoon 2020's thin modes lie


def outside(one, other):
    return ((one.draws < other.draws.min(0)) | (one.draws > other.draws.max(0))).mean(0).max()


def disagree(one, other):
    gap = abs(one.log_evidence - other.log_evidence)
    return gap > MAX_EVIDENCE_GAP or max(outside(one, other), outside(other, one)) > MAX_OUTSIDE


def outcomes(make, jobs, **settings):
    async def infer_one(runner, job):
        return await infer(make(job[0]), fitting.Settings(seed=job[1]), runner, compact=True)

    def outcome(job, inference):
        (case, seed), fit = job, as_fit(inference)
        draws, run = element_draws(fit).loc[:, fit.of_the_population], fit.run
        print(
            f"{case} seed {seed}: {sum(run['timings'].values()):.0f} s, log evidence {fit.log_evidence:.2f} ± "
            f"{run['log_evidence_se']:.2f}, modes {[round(mode['weight'], 2) for mode in run['modes']]}, "
            f"{len(run['regions'])} regions, {run['search']['rounds']} rounds",
            *run["verdict"]["problems"],
            file=sys.stderr,
            flush=True,
        )
        high_alpha = (draws["alpha"] > 8).mean() if "alpha" in draws else 0.0
        return fit.trusted, fit.log_evidence, draws.to_numpy(np.float32), high_alpha

    return [
        Outcome(*each)
        for each in run_many(Work(infer_one, outcome), jobs, fitting.Settings(**settings), progress=False)
    ]


def main(part, first=0, last=None):
    make, studies, seeds = PARTS[part]
    chosen = slice(int(first), last and int(last) + 1)
    studies, seeds = (studies, seeds[chosen]) if part == "hard" else (studies[chosen], seeds)
    found = iter(outcomes(make, list(itertools.product(studies, seeds)), workers=2))
    failed, disagreeing, gaps, shares = [], [], [0.0], [0.0]
    for case in studies:
        fits = [next(found) for _ in seeds]
        failed += [(case, seed) for seed, fit in zip(seeds, fits, strict=True) if not fit.trusted]
        pairs = list(itertools.permutations([fit for fit in fits if fit.trusted], 2))
        disagreeing += [case] * any(disagree(*pair) for pair in pairs)
        gaps += [one.log_evidence - other.log_evidence for one, other in pairs]
        shares += [outside(*pair) for pair in pairs]
        if part == "hard":
            shortfalls, high = [HARD[case] - fit.log_evidence for fit in fits], [fit.high_alpha for fit in fits]
            print(
                f"{case}: {sum(each <= MAX_SHORTFALL for each in shortfalls)} of {len(fits)} reach the evidence, at "
                f"worst {max(shortfalls):.2f} short; {min(high):.1%} to {max(high):.1%} of the draws have α > 8"
            )
    print(f"{part}: {len(studies)} studies × {len(seeds)} seeds. {len(failed)} failed their checks: {failed}")
    print(f"Trusted fits disagree on {len(disagreeing)} studies: {disagreeing}")
    print(f"At worst, {max(shares):.1%} of draws outside another's range, and evidences {max(gaps):.2f} apart")


if __name__ == "__main__":
    main(*sys.argv[1:])
