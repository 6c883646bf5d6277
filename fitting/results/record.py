"""run.json: how a fit was made, and how it went."""

import hashlib
import importlib.metadata
import platform
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from fitting.inference.diagnostics import combined
from fitting.inference.posterior import MATTERS, Mode, Posterior, SampledRegion, total_mass
from fitting.pipeline import Inference
from fitting.results.result import FORMAT_VERSION
from fitting.results.verdict import judge
from fitting.study import Study
from fitting.study.describe import equations, priors, task_lines
from fitting.study.export import trial_frame, without_ids


def record(inference: Inference, summary: pd.DataFrame) -> dict[str, Any]:
    study, posterior, device = inference.main.study, inference.main.posterior, inference.device
    population = summary.iloc[: posterior.regions[0].values.shape[-1]]
    calibrated = {name for task in study.tasks.values() if task.is_calibration for name in task.reach}
    settings = inference.settings.as_stored()
    return {
        "format_version": FORMAT_VERSION,
        "name": inference.name,
        "study_file": study.name,
        "study": without_ids(study),
        "inputs": list(dict.fromkeys(map(str, study.inputs))),
        "model_file": str((study.folder / study.spec.model).absolute()) if study.source else None,
        "equations": equations(study),
        "priors": priors(study).to_dict("records"),
        "data": {name: _task(study, name) for name in study.trials},
        "calibrated": sorted(calibrated & set(study.layout.dims)),
        "fingerprint": study.fingerprint(),
        "seed": settings["seed"],
        "settings": settings,
        "versions": _versions(),
        "device": {"platform": device.platform, "kind": device.kind, "count": device.number},
        "starts": posterior.effort.starts,
        "search": _search(posterior),
        "phi_nodes": inference.phi_nodes,
        "modes": [_mode(posterior, mode) for mode in posterior.modes],
        "regions": [_chains([region]) for region in posterior.regions],
        "max_r_hat": _finite(population["r_hat"].max()),
        "min_ess_bulk": _finite(population["ess_bulk"].min()),
        "log_evidence": _finite(inference.evidence.log),
        "log_evidence_se": _finite(inference.evidence.se),
        "log_evidence_of_all": _finite(inference.whole_evidence.log),
        "log_evidence_of_all_se": _finite(inference.whole_evidence.se),
        "sampler": inference.foreign.sampler if inference.foreign else "rsa-jax",
        "timings": inference.seconds,
        "verdict": judge(inference, summary),
    }


@cache
def _versions() -> dict[str, str]:
    packages = {name: importlib.metadata.version(name) for name in ("rsa-jax", "jax", "numpyro", "optax", "numpy")}
    return packages | {"python": platform.python_version()}


def _task(study: Study, name: str) -> dict[str, Any]:
    table = study.trials[name]
    cells = pd.util.hash_pandas_object(trial_frame(study, name), index=False)
    return {
        "source": table.name,
        "sha256": hashlib.sha256(cells.to_numpy().tobytes()).hexdigest(),
        "trials": float(study.counted[name].counts.sum()),
        "rows_read": int(table.account.read.sum() + table.account.added.sum()),
        "rows_fitted": len(table),
        "dropped": [each._asdict() for each in table.account.dropped],
        "description": task_lines(study, name),
    }


def _search(posterior: Posterior) -> dict[str, int]:
    effort = posterior.effort
    return {
        "rounds": effort.rounds,
        "held_climbs": effort.held_climbs,
        "excursions": effort.excursions,
        "least_arrivals": min(mode.arrivals for mode in posterior.modes if mode.weight >= MATTERS),
    }


def _mode(posterior: Posterior, mode: Mode) -> dict[str, Any]:
    regions = [posterior.regions[at] for at in mode.regions]
    return _chains(regions) | {"regions": len(regions), "arrivals": mode.arrivals}


def _chains(regions: list[SampledRegion]) -> dict[str, Any]:
    """Of the regions together, heaviest first."""
    mass, judged = total_mass(regions), [regions[0], *(each for each in regions[1:] if each.weight >= MATTERS)]
    diagnostics = combined([each.diagnostics for each in judged], np.array([each.weight for each in judged]))
    return {
        "weight": sum(each.weight for each in regions),
        "log_mass": mass.log,
        "log_mass_se": _finite(mass.se),
        "draws": sum(each.length for each in regions),
        "max_r_hat": _finite(diagnostics.largest_r_hat),
        "min_ess_bulk": diagnostics.least_bulk,
        "divergences": int(sum(each.draws.statistics.diverging.sum() for each in regions)),
        "step_size": _finite(min(each.step_size for each in regions)),
        "steps_a_draw": float(np.hstack([each.draws.statistics.gradients for each in regions]).mean()),
    }


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
