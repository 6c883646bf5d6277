"""How much the data say of each parameter, and how much the prior."""

import numpy as np
import pandas as pd

from fitting.analysis.contrasts import element_draws
from fitting.results import StoredFit
from fitting.results.migration import total_log_likelihood

POWER = 1.01
SENSITIVE = 0.05  # Kallioinen, Paananen, Bürkner and Vehtari's (2024) threshold
_TAIL = 0.05  # the quantile whose ESS sets how many weights are smoothed
BARELY_MOVED = 0.9
TRADES_OFF = 0.9


def sensitivity(fit: StoredFit) -> pd.DataFrame:
    """How far each posterior moves when the prior, or the likelihood, is raised to a power near 1.

    Args:
        fit: A fit.

    Examples:
        >>> table = fitting.sensitivity(fit)
    """
    from arviz_stats.base import array_stats

    log_prior = fit.tree["prior_density/log_prior"]
    draws = element_draws(fit).loc[:, fit.of_the_population]
    values = draws.to_numpy().T.reshape(draws.shape[1], log_prior.sizes["chain"], -1)[:, :, log_prior["draw"]]
    components = {"prior": log_prior.to_numpy(), "likelihood": total_log_likelihood(fit.tree)}
    table = pd.DataFrame({"parameter": draws.columns})
    for name, log_density in components.items():
        if np.ptp(log_density) < 1e-9:  # flat, so that a power changes nothing
            table[name] = 0.0
            continue
        scaled = (array_stats.power_scale_lw(log_density, power, (0, 1), _TAIL)[0] for power in (1 / POWER, POWER))
        weights = list(map(np.exp, scaled))
        lower, upper = (np.broadcast_to(each / each.sum(), values.shape) for each in weights)
        table[name] = array_stats.power_scale_sense(values, lower, upper, 1 / POWER, POWER)
    prior, likelihood = (table[name] >= SENSITIVE for name in components)
    return table.assign(
        diagnosis=np.select(
            [prior & likelihood, prior], ["prior and data may conflict", "the prior outweighs the data"], ""
        )
    )


def notices(fit: StoredFit) -> list[str]:
    """Sentences on the parameters that the data barely moved, and on pairs that trade off.

    Args:
        fit: A fit.

    Examples:
        >>> sentences = fitting.notices(fit)
    """
    follows = fit.summary["parameter"].str.endswith("_population_mean") | fit.summary["parameter"].isin(fit.derived)
    kept = fit.of_the_population & ~follows.to_numpy()
    posterior, owners = element_draws(fit).loc[:, kept], fit.summary["parameter"].to_numpy()[kept]
    prior, found = element_draws(fit, "prior"), []
    shared = posterior.columns[posterior.columns.isin(prior.columns) & ~np.isin(owners, fit.run["calibrated"])]
    before, after = (np.quantile(each[shared], [0.1, 0.5, 0.9], axis=0) for each in (prior, posterior))
    width = before[2] - before[0]
    unmoved = shared[(after[2] - after[0] > BARELY_MOVED * width) & (np.abs(after[1] - before[1]) < width / 8)]
    if len(unmoved):
        found.append(
            f"The data barely moved {_listed(list(unmoved))} from the prior, so the estimate says little about people."
        )
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = np.atleast_2d(np.corrcoef(posterior.iloc[:: max(1, len(posterior) // 2000)].rank().T))
    strong = np.argwhere(np.triu(np.abs(correlations) > TRADES_OFF) & (owners[:, None] != owners))
    pairs = [
        f"{posterior.columns[one]} with {posterior.columns[other]} ({correlations[one, other]:.2f})"
        for one, other in strong
    ]
    if pairs:
        found.append(f"These trade off, so read them together (rank correlations): {_listed(pairs)}.")
    return found


def _listed(names: list[str], most: int = 6) -> str:
    return "; ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)
