"""The order of a fit: the calibration tasks alone, then everything, then any effects."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fitting.errors import InputError
from fitting.inference.evidence import Evidence
from fitting.inference.gaussian import Gaussian, independent, standard_normal
from fitting.inference.peaks import NoFiniteDensityError
from fitting.inference.posterior import Posterior, pooling
from fitting.inference.runner import Runner
from fitting.inference.sampling import sample
from fitting.inference.search import search
from fitting.inference.stratum import Readings
from fitting.inference.target import Target
from fitting.models.density import Method
from fitting.pipeline import quadrature
from fitting.pipeline.centring import centred_at_a_peak, log_offset
from fitting.pipeline.effects import small_enough, with_effects
from fitting.pipeline.hints import hints_from_fewer_trials
from fitting.pipeline.inference import Inference, Sampled
from fitting.pipeline.pointwise import pointwise
from fitting.pipeline.uninformed import uninformed
from fitting.progress import Progress
from fitting.settings import DEFAULT_ESS, DEFAULT_ESS_WITH_EFFECTS, Settings
from fitting.study import Study
from fitting.study.describe import unused

CALIBRATION_CHAINS, CALIBRATION_DRAWS = 2, 750  # enough to draw the prior, and to weigh it


class _Job(NamedTuple):
    runner: Runner
    settings: Settings
    name: str
    progress: Progress


class _Explored(NamedTuple):
    target: Target
    posterior: Posterior
    quadrature_error: float

    @property
    def evidence(self) -> Evidence:
        evidence = self.posterior.evidence
        return evidence._replace(log=evidence.log + log_offset(self.target))


def infer(
    study: Study, settings: Settings, runner: Runner, name: str = "", progress: Progress | None = None
) -> Inference:
    study.require_something_to_fit()
    default_ess = DEFAULT_ESS_WITH_EFFECTS if study.has_effects else DEFAULT_ESS
    settings = replace(settings, target_ess=settings.target_ess or default_ess, precision=runner.precision)  # type: ignore[arg-type]
    try:
        return _infer(study, _Job(runner, settings, name, progress or Progress()))
    except NoFiniteDensityError:
        raise InputError(f"{study.name}: the data have probability zero at every start. Try a `lapse`.") from None


def _infer(study: Study, job: _Job) -> Inference:
    pooled, seconds = study.pooled() if study.has_effects else study, dict[str, float]()
    dimension = pooled.model.dimension

    with _timed(seconds, "compile"):
        job.progress.status("compiling")
        _compile(job, pooled)
        if study.has_effects:
            _compile(job, study)
        notices = unused(study) + uninformed(pooled, _target(job, pooled))
    for notice in notices:
        job.progress.notice(notice)

    # The prior given the calibration tasks supplies the spread of the starts, and the base of the evidence.
    with _timed(seconds, "calibration"):
        prior_study = study if _calibrates_effects(study) else pooled
        brief = job._replace(settings=replace(job.settings, chains=CALIBRATION_CHAINS, draws=CALIBRATION_DRAWS))
        prior = _explore(brief, prior_study, pooled, standard_normal(dimension), calibration=True)
    positions = np.concatenate([each.draws.flat().position for each in prior.posterior.mattering])[:, :dimension]
    spread = independent(positions.mean(0), positions.std(0) + 1e-9)

    with _timed(seconds, "posterior"):
        main = _explore(job, study, pooled, spread, calibration=False)

    job.progress.status("summarising")
    evidence = main.evidence
    if len({task.is_calibration for task in study.tasks.values()}) == 2:
        evidence = Evidence(evidence.log - prior.evidence.log, float(np.hypot(evidence.se, prior.evidence.se)))
    sampled = _sampled(study, small_enough(study, main.posterior, job.settings), main.target)
    return Inference(
        name=job.name,
        settings=job.settings,
        device=job.runner.device,
        main=sampled,
        prior=_sampled(prior_study, prior.posterior, prior.target),
        evidence=evidence,
        pointwise=pointwise(
            study, main.target, sampled.pooling([each.draws.position for each in sampled.posterior.regions])
        ),
        phi_nodes=main.target.data.phi_nodes,
        quadrature_error=main.quadrature_error,
        notices=notices,
        seconds=seconds,
    )


@contextmanager
def _timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    seconds[stage] = round(time.perf_counter() - began, 3)


def _calibrates_effects(study: Study) -> bool:
    effects = {variable.name for variable in study.model.variables if variable.is_effect}
    return any(effects & set(task.reach) for task in study.tasks.values() if task.is_calibration)


def _target(job: _Job, study: Study, *, calibration: bool = False) -> Target:
    identity = (job.settings.seed, job.name, calibration)
    if not calibration:
        return Target(job.runner, study.model, study.data, identity, job.progress.status)
    data = study.data.weighted([task.is_calibration for task in study.tasks.values()])
    return Target(
        job.runner, study.model, data, identity, lambda _: job.progress.status("sampling the prior"), lockstep=False
    )


def _compile(job: _Job, study: Study) -> None:
    target, dimension = _target(job, study), study.model.dimension
    # This one needs no gradient, so it compiles while the others are still being traced.
    quadrature.finer(target).prepare_apply(Method(study.model, "describe"), dimension)
    target.prepare(dimension)
    target.prepare_apply(Method(study.model, "monitored"), dimension)


def _explore(job: _Job, study: Study, pooled: Study, spread: Gaussian, *, calibration: bool) -> _Explored:
    """Search the pooled model, and sample the full one."""
    target, chains = _target(job, pooled, calibration=calibration), job.settings.chains
    tasks = [name for name, task in study.tasks.items() if task.is_calibration or not calibration]
    hints = hints_from_fewer_trials(target, spread, sum(study.counted[name].counts.sum() for name in tasks))
    target, hints = centred_at_a_peak(target, spread, hints)

    found = search(target, spread, chains, hints, thorough=not calibration)
    while quadrature.misleads_the_search(target, found):
        target = quadrature.finer(target)
        found = search(target.named("finer"), spread, chains, found.peaks, thorough=not calibration)
    if study.has_effects:
        full = quadrature.with_nodes(_target(job, study, calibration=calibration), target.data.phi_nodes)
        target, found = with_effects(study, full.named("effects"), found, chains)

    target, found = quadrature.fine_enough_for_chains(target, found)
    while True:
        exact, monitor = quadrature.ExactLogDensity(target), partial(target.apply, Method(study.model, "monitored"))
        try:
            posterior = sample(target, found, job.settings, Readings(monitor, exact))
        except quadrature.TooCoarseError:
            target, found = quadrature.refined(target, found)
        else:
            return _Explored(exact.target, posterior, exact.error)


def _sampled(study: Study, posterior: Posterior, target: Target) -> Sampled:
    rng = target.rng("pooling")
    by_mode = [pooling([posterior.regions[at] for at in mode.regions], rng) for mode in posterior.modes]
    return Sampled(study, posterior, pooling(posterior.regions, rng), by_mode)
