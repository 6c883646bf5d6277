"""Whether a fit can be trusted, and if not, what is wrong and what to do."""

from typing import Any

import numpy as np
import pandas as pd

from fitting.inference.partition import MAX_MODES
from fitting.inference.search import MAX_ROUNDS, STARTS_A_ROUND
from fitting.inference.warmup import APART
from fitting.models.priors import BOUNDS
from fitting.pipeline import Inference, quadrature
from fitting.results.tidy import element_names
from fitting.settings import MAX_R_HAT

MAX_WEIGHT_ERROR = 0.05
MAX_INDIVIDUAL_R_HAT = 1.05
MAX_CALIBRATION_R_HAT = 1.1
PILED_WITHIN_SDS = 1.2  # a half-normal's median is 1.12 sds from its bound, and a uniform's 1.73


def judge(inference: Inference, summary: pd.DataFrame) -> dict[str, Any]:
    names = np.array(element_names(summary))
    problems = _problems(inference, summary, names)
    warnings = [*inference.notices, *_about_modes(inference, names), *_against_bounds(inference, summary, names)]
    if max(each.r_hat for each in inference.calibration.posterior.mattering) > MAX_CALIBRATION_R_HAT:
        warnings.append(
            "The calibration tasks alone did not converge, so the log evidence and the prior draws are unreliable."
        )
    return {"trusted": not problems, "problems": problems, "warnings": warnings}


def _problems(inference: Inference, summary: pd.DataFrame, names: np.ndarray) -> list[str]:
    posterior, target_ess = inference.main.posterior, inference.settings.target_ess or 0
    failed, found = posterior.problems(target_ess), []
    population = summary.iloc[: posterior.modes[0].values.shape[-1]]
    more = "Leave `draws` unset" if inference.settings.draws else "Raise `max_draws`"
    if "r_hat" in failed:
        worst = int(population["r_hat"].fillna(np.inf).to_numpy().argmax())
        found.append(
            f"The chains disagree about {names[worst]} (R-hat {summary['r_hat'][worst]:.3f}; it should be at most "
            f"{MAX_R_HAT}), so the estimates may be wrong. {more}, or narrow the priors or fix a parameter that "
            "the data cannot pin down."
        )
    if "ess" in failed:
        short = min(posterior.mattering, key=lambda each: each.ess / each.needed_ess(target_ess))
        worst = int(np.nan_to_num(short.diagnostics.ess_bulk, nan=np.inf).argmin())
        found.append(
            f"The draws of {names[worst]} are worth only {short.ess:.0f} independent ones, of the "
            f"{short.needed_ess(target_ess):.0f} needed, so its estimate is imprecise. {more}, or narrow its prior."
        )
    if failed & {"divergences", "sticking"}:
        diverged = f"{posterior.divergent_share:.1%} of the sampler's moves diverged"
        found.append(
            f"{diverged if 'divergences' in failed else 'The chains stalled at an edge'}: the sampler could "
            f"not enter part of the posterior, so the estimates "
            "may be biased. Narrow the priors of the parameters whose intervals are widest."
        )
    if max(each.weight * (1 - each.weight) * each.evidence.se for each in posterior.modes) > MAX_WEIGHT_ERROR:
        found.append(
            "The posterior has several modes, and their shares could not be measured well. Raise `target_ess`, "
            "or choose priors that rule out the modes that make no sense."
        )
    nodes = inference.main.target.data.phi_nodes
    if not inference.main.quadrature_error <= quadrature.TOLERANCE:
        found.append(
            f"The listener's integral over φ is still inexact with {nodes} nodes, because α·λ is "
            "so large. Narrow the priors of alpha and lambda, or set `phi_grid`."
        )
    if not failed and summary["r_hat"].max() > MAX_INDIVIDUAL_R_HAT:
        found.append(f"The chains disagree about {names[summary['r_hat'].idxmax()]}. Raise `target_ess`.")
    return found


def _about_modes(inference: Inference, names: np.ndarray) -> list[str]:
    modes, found = inference.main.posterior.mattering, []
    means, sds = (np.array([summary(each.values, (0, 1)) for each in modes]) for summary in (np.mean, np.std))
    gaps = (np.abs(means - means[0]) / (sds + sds[0] + 1e-300)).max(0)
    if gaps.max() > APART:  # the engine also divides one wide mode, to sample it faster
        telling = int(gaps.argmax())
        shares = "; ".join(
            f"{each.weight:.0%} near {mean[telling]:.3g}" for each, mean in zip(modes, means, strict=True)
        )
        found.append(
            f"The posterior's mass is shared by {len(modes)} modes, which differ most in {names[telling]}: {shares}. "
            "The draws hold each in proportion, and a mean may fall between them. Report them apart, or choose "
            "priors that rule out the ones that make no sense."
        )
    if len(modes) == MAX_MODES or inference.main.starts == MAX_ROUNDS * STARTS_A_ROUND:
        found.append(
            "The posterior has so many modes that some may have been missed. Fix a parameter or narrow the priors."
        )
    return found


def _against_bounds(inference: Inference, summary: pd.DataFrame, names: np.ndarray) -> list[str]:
    """Only a bound that the prior adds is the prior's fault: a probability may well be near 0."""
    found = []
    for variable in inference.study.model.variables:
        declared = inference.study.structure.parameters.get(variable.name)
        rows = summary[summary["parameter"] == variable.name]
        for bound in set(variable.site.prior.bounds) - {*BOUNDS[declared.range if declared else "positive"], -np.inf}:
            for at in rows.index[(rows["median"] - bound).abs() < PILED_WITHIN_SDS * rows["sd"]][:1]:
                found.append(
                    f"{names[at]} is piled against {bound:g}, the bound of its prior {variable.site.prior}, so the "
                    "prior is setting the estimate. Widen it, unless the bound is part of your theory."
                )
    return found
