"""Whether a fit can be trusted, and if not, what is wrong and what to do."""

from typing import Any

import numpy as np
import pandas as pd

from fitting.inference import checks
from fitting.inference.checks import Problem
from fitting.inference.posterior import MATTERS, Posterior
from fitting.inference.search import CORROBORATED
from fitting.models.priors import BOUNDS
from fitting.pipeline import Inference, quadrature
from fitting.results.tidy import element_names

MAX_INDIVIDUAL_R_HAT = 1.05  # looser, since some of hundreds of effects pass 1.01 by chance
MAX_CALIBRATION_R_HAT = 1.1  # looser, since its chains are few and short
MAX_SATURATED_SHARE = 0.1  # fewer cost little
MAX_EVIDENCE_ERROR = 0.25  # in nats. Two such errors can move a Bayes factor twofold
MAX_SHARE_MISSED = 0.03  # by another sampler. Converged chains leave about a tenth of this beyond their range
PILED_WITHIN_SDS = 1.2  # a half-normal's median is 1.12 sds from its bound, and a uniform's 1.73


def judge(inference: Inference, summary: pd.DataFrame) -> dict[str, Any]:
    names = np.array(element_names(summary))
    problems = _problems(inference, summary, names)
    warnings = [
        *inference.notices,
        *_about_modes(inference.main.posterior, names),
        *_against_bounds(inference, summary, names),
        *_about_sampling(inference),
    ]
    return {"trusted": not problems, "problems": problems, "warnings": warnings}


def _problems(inference: Inference, summary: pd.DataFrame, names: np.ndarray) -> list[str]:
    posterior, target_ess = inference.main.posterior, inference.settings.target_ess or 0
    failed, found = inference.problems, []
    if Problem.TIME in failed or inference.prior.posterior.ran_out_of_time:  # any other problem follows from this
        return [
            f"The fit was stopped at its limit of {inference.settings.max_seconds:g} s, so its draws may be too few, "
            "or miss part of the posterior. Raise `max_seconds`."
        ]
    more = "Leave `draws` unset" if inference.settings.draws else "Raise `max_draws`"
    if foreign := inference.foreign:
        more = "Run longer chains"
        if foreign.share_missed > MAX_SHARE_MISSED:
            found.append(
                f"The chains missed about {foreign.share_missed:.0%} of the posterior, which a search for modes found. "
                "Start them elsewhere, or use `fit`."
            )
    if Problem.R_HAT in failed:
        name, r_hat, limit = _most_disputed(posterior, target_ess, names)
        found.append(
            f"The chains disagree about {name} (R-hat {r_hat:.3f}; it should be at most {limit}), so the estimates "
            f"may be wrong. {more}, or narrow the priors or fix a parameter "
            "that the data cannot pin down."
        )
    if Problem.BULK_ESS in failed:
        name, ess, needed = _shortest(posterior, "ess_bulk", target_ess, names)
        found.append(
            f"The draws of {name} are worth only {ess:.0f} independent ones, of the {needed:.0f} needed, so its "
            f"estimate is imprecise. {more}, or narrow its prior."
        )
    elif Problem.TAIL_ESS in failed:
        name, ess, needed = _shortest(posterior, "ess_tail", target_ess, names)
        found.append(
            f"In the tails of {name}, the draws are worth only {ess:.0f} independent ones, of the "
            f"{checks.TAIL_SHARE * needed:.0f} needed, so its interval is imprecise. {more}, or narrow its prior."
        )
    if failed & {Problem.DIVERGENCES, Problem.STICKING}:
        diverged = f"{checks.share_of('diverging', posterior.regions):.1%} of the sampler's moves diverged"
        found.append(
            f"{diverged if Problem.DIVERGENCES in failed else 'The chains stalled at an edge'}: the sampler could "
            "not enter part of the posterior, so the estimates may be biased. Narrow the priors of the parameters "
            "whose intervals are widest."
        )
    if Problem.WEIGHTS in failed:
        found.append(
            "The posterior was sampled in several parts, and their shares could not be measured well. Raise "
            "`target_ess`, or choose priors that rule out the modes that make no sense."
        )
    if Problem.SEARCH in failed:
        found.append(
            "The posterior has more modes than the search could cover, so some of its mass is probably missing. "
            "Fix a parameter or narrow the priors."
        )
    if not inference.quadrature_error <= quadrature.TOLERANCE:
        found.append(
            f"The listener's integral over φ is still inexact with {inference.phi_nodes} nodes, because α·λ is "
            "so large. Narrow the priors of alpha and lambda, or set `phi_grid`."
        )
    if not failed and summary["r_hat"].max() > MAX_INDIVIDUAL_R_HAT:
        found.append(f"The chains disagree about {names[summary['r_hat'].idxmax()]}. Raise `target_ess`.")
    return found


def _shortest(posterior: Posterior, kind: str, target_ess: float, names: np.ndarray) -> tuple[str, float, float]:
    """The quantity whose ESS of that kind falls furthest short: its name, that ESS, and the bulk ESS needed."""
    modes = checks.judged_modes(posterior, target_ess)
    shares = np.nan_to_num([getattr(mode.diagnostics, kind) / mode.needed_ess for mode in modes], nan=np.inf)
    mode, quantity = np.unravel_index(shares.argmin(), shares.shape)
    return names[quantity], getattr(modes[mode].diagnostics, kind)[quantity], modes[mode].needed_ess


def _most_disputed(posterior: Posterior, target_ess: float, names: np.ndarray) -> tuple[str, float, float]:
    """The quantity whose R-hat is furthest over its limit, in a mode or a region: its name, R-hat and that limit."""
    judged = [(mode.diagnostics, checks.MAX_R_HAT) for mode in checks.judged_modes(posterior, target_ess)]
    judged += [(region.diagnostics, checks.MAX_REGION_R_HAT) for region in posterior.mattering]
    diagnostics, limit = max(judged, key=lambda each: each[0].largest_r_hat - each[1])
    return names[np.nan_to_num(diagnostics.r_hat).argmax()], diagnostics.largest_r_hat, limit


def _about_modes(posterior: Posterior, names: np.ndarray) -> list[str]:
    modes, found = posterior.modes, []
    mattering = [mode for mode in modes if mode.weight >= MATTERS]
    if len(mattering) > 1:
        means, sds = np.array([_moments(posterior, mode.regions) for mode in modes]).swapaxes(0, 1)
        gaps = np.abs(means - means[0]) / (sds + sds[0] + 1e-300)
        telling = int(gaps[: len(mattering)].max(0).argmax())
        shares = "; ".join(
            f"{100 * mode.weight:.2g}% near {mean[telling]:.3g}" for mode, mean in zip(modes, means, strict=True)
        )
        found.append(
            f"The posterior's mass is shared by {len(modes)} modes, which differ most in {names[telling]}: {shares}. "
            "The draws hold each in proportion, and a mean may fall between them. Report them apart, or choose "
            "priors that rule out the ones that make no sense."
        )
    if any(mode.arrivals < CORROBORATED for mode in mattering):
        found.append(
            "The search reached one mode only once, so it may have missed others. See whether another `seed` agrees."
        )
    return found


def _moments(posterior: Posterior, members: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and sd of each quantity, over some regions."""
    regions = [posterior.regions[at] for at in members]
    weights = [each.weight for each in regions]
    mean = np.average([each.values.mean((0, 1)) for each in regions], 0, weights)
    return mean, np.sqrt(np.average([((each.values - mean) ** 2).mean((0, 1)) for each in regions], 0, weights))


def _about_sampling(inference: Inference) -> list[str]:
    found = []
    if (saturated := checks.share_of("saturated", inference.main.posterior.regions)) > MAX_SATURATED_SHARE:
        found.append(
            f"{saturated:.0%} of the sampler's moves were cut short at the greatest tree depth, so it explores "
            "slowly. Narrow the priors of the parameters whose intervals are widest."
        )
    if max(each.diagnostics.largest_r_hat for each in inference.prior.posterior.mattering) > MAX_CALIBRATION_R_HAT:
        found.append(
            "The calibration tasks alone did not converge, so the log evidence and the prior draws are unreliable."
        )
    elif inference.evidence.se > MAX_EVIDENCE_ERROR:
        found.append(
            f"The log evidence has a standard error of {inference.evidence.se:.2g}. Raise `target_ess` before "
            "comparing close models by it."
        )
    return found


def _against_bounds(inference: Inference, summary: pd.DataFrame, names: np.ndarray) -> list[str]:
    """Only a bound that the prior adds is the prior's fault: a probability may well be near 0."""
    study, found = inference.main.study, []
    owners, medians, sds = (summary[column].to_numpy() for column in ("parameter", "median", "sd"))
    for variable in study.model.variables:
        declared = study.structure.parameters.get(variable.name)
        for bound in set(variable.site.prior.bounds) - {*BOUNDS[declared.range if declared else "positive"], -np.inf}:
            for at in np.flatnonzero((owners == variable.name) & (np.abs(medians - bound) < PILED_WITHIN_SDS * sds))[
                :1
            ]:
                found.append(
                    f"{names[at]} is piled against {bound:g}, the bound of its prior {variable.site.prior}, so the "
                    "prior is setting the estimate. Widen it, unless the bound is part of your theory."
                )
    return found
