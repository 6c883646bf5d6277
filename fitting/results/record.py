"""run.json: how a fit was made, and how it went."""

import hashlib
import importlib.metadata
import platform
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from fitting.inference.posterior import SampledMode
from fitting.pipeline import Inference
from fitting.results.fit import FORMAT_VERSION
from fitting.results.verdict import judge
from fitting.study import Study
from fitting.study.describe import equations, priors, task_lines
from fitting.study.parse import document_of


def record(inference: Inference, summary: pd.DataFrame) -> dict[str, Any]:
    study, device, modes = inference.study, inference.runner.device, inference.main.posterior.modes
    population = summary.iloc[: modes[0].values.shape[-1]]
    calibrated = {name for task in study.tasks.values() if task.is_calibration for name in task.reach}
    settings = inference.settings.as_stored()
    return {
        "format_version": FORMAT_VERSION,
        "name": inference.name,
        "study_file": study.name,
        "study": document_of(study.spec),
        "equations": equations(study),
        "priors": priors(study).to_dict("records"),
        "data": {name: _task(study, name) for name in study.trials},
        "calibrated": sorted(calibrated & set(study.layout.dims)),
        "fingerprint": study.fingerprint(),
        "seed": settings["seed"],
        "settings": settings | {"precision": inference.runner.precision},
        "versions": _versions(),
        "device": {"platform": device.platform, "kind": device.kind, "count": device.number},
        "starts": inference.main.starts,
        "phi_nodes": inference.main.target.data.phi_nodes,
        "modes": list(map(_mode, modes)),
        "max_r_hat": _finite(population["r_hat"].max()),
        "min_ess_bulk": _finite(population["ess_bulk"].min()),
        "log_evidence": _finite(inference.evidence.log),
        "log_evidence_se": _finite(inference.evidence.se),
        "timings": inference.seconds,
        "verdict": judge(inference, summary),
    }


@cache
def _versions() -> dict[str, str]:
    packages = {name: importlib.metadata.version(name) for name in ("rsa-jax", "jax", "numpyro", "optax", "numpy")}
    return packages | {"python": platform.python_version()}


def _task(study: Study, name: str) -> dict[str, Any]:
    table = study.trials[name]
    cells = pd.util.hash_pandas_object(table.frame.set_axis(range(table.frame.shape[1]), axis=1), index=False)
    return {
        "source": table.name,
        "sha256": hashlib.sha256(cells.to_numpy().tobytes()).hexdigest(),
        "trials": float(study.counted[name].counts.sum()),
        "dropped": [each._asdict() for each in study.dropped[name]],
        "description": task_lines(study, name),
    }


def _mode(each: SampledMode) -> dict[str, Any]:
    return {
        "weight": each.weight,
        "log_mass": each.evidence.log,
        "log_mass_se": _finite(each.evidence.se),
        "draws": each.length,
        "max_r_hat": _finite(each.r_hat),
        "min_ess_bulk": each.ess,
        "divergences": int(each.mode.draws.diverging.sum()),
        "step_size": each.mode.step_size,
        "steps_a_draw": float(each.mode.draws.steps.mean()),
    }


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
