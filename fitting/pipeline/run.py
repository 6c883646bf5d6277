"""The order of a fit: the calibration tasks alone, then everything, then any effects."""

import hashlib
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from fitting.errors import InputError
from fitting.inference.draws import Draws
from fitting.inference.evidence import Evidence
from fitting.inference.gaussian import Gaussian, independent, standard_normal
from fitting.inference.peaks import NoFiniteDensityError
from fitting.inference.posterior import Posterior, pooling
from fitting.inference.preparation import prepare_apply, prepare_routines, prepare_walks
from fitting.inference.programs import flattened
from fitting.inference.runner import Runner
from fitting.inference.sampling import sample
from fitting.inference.search import search
from fitting.inference.stratum import Readings
from fitting.inference.target import Target
from fitting.models.density import Data, Method
from fitting.pipeline import quadrature
from fitting.pipeline.centring import centred_at_a_peak, log_offset
from fitting.pipeline.effects import blocks_of, small_enough, with_effects
from fitting.pipeline.hints import hints_from_fewer_trials
from fitting.pipeline.inference import Inference, Sampled
from fitting.pipeline.pointwise import pointwise
from fitting.pipeline.uninformed import uninformed
from fitting.progress import OneStage, Progress
from fitting.settings import DEFAULT_ESS, DEFAULT_ESS_WITH_EFFECTS, Settings
from fitting.study import Study
from fitting.study.derived import Derived
from fitting.study.notices import notices as notices_of
from fitting.tables import Notice

CALIBRATION_CHAINS, CALIBRATION_DRAWS = 2, 750  # enough to draw the prior, and to weigh it
COMPACT_PRIOR_THINNING = 3


class _Job(NamedTuple):
    runner: Runner
    settings: Settings
    name: str
    progress: Progress
    compact: bool
    deadline: float


class _Explored(NamedTuple):
    target: Target
    posterior: Posterior
    quadrature_error: float

    @property
    def evidence(self) -> Evidence:
        evidence = self.posterior.evidence
        return evidence._replace(log=evidence.log + log_offset(self.target))


async def infer(
    study: Study,
    settings: Settings,
    runner: Runner,
    name: str = "",
    progress: Progress | None = None,
    *,
    compact: bool = False,
) -> Inference:
    """If `compact`, it keeps every posterior draw, but fewer of the prior and of the predictions."""
    with _job(study, settings, runner, name, progress or Progress(), compact=compact) as job:
        return await _infer(study, job)


async def calibration_of(study: Study, settings: Settings, runner: Runner) -> Sampled:
    """The prior, given the study's calibration tasks."""
    with _job(study, settings, runner, "", Progress(), compact=False) as job:
        prior_study, prior, _ = await _calibrated(job, study, study.pooled() if study.has_effects else study)
        return await pooled_and_derived(prior_study, prior.posterior, prior.target)


@contextmanager
def _job(
    study: Study, settings: Settings, runner: Runner, name: str, progress: Progress, *, compact: bool
) -> Iterator[_Job]:
    study.require_fittable()
    default_ess = DEFAULT_ESS_WITH_EFFECTS if study.has_effects else DEFAULT_ESS
    settings = replace(settings, target_ess=settings.target_ess or default_ess, precision=runner.precision)  # type: ignore[arg-type]
    try:
        yield _Job(runner, settings, name, progress, compact, time.monotonic() + (settings.max_seconds or math.inf))
    except NoFiniteDensityError:
        raise InputError(f"{study.name}: the data have probability zero at every start. Try a `lapse`.") from None


async def _infer(study: Study, job: _Job) -> Inference:
    pooled, seconds = study.pooled() if study.has_effects else study, dict[str, float]()

    with _timed(seconds, "compile"):
        job.progress.status("compiling")
        _compile(job, pooled)
        if study.has_effects:
            _compile(job, study)
        notices = [*notices_of(study), *map(Notice, await uninformed(pooled, _target(job, pooled)))]
    for notice in notices:
        job.progress.notice(str(notice))

    # The prior given the calibration tasks supplies the spread of the starts, and the base of the evidence.
    with _timed(seconds, "calibration"):
        prior_study, prior, spread = await _calibrated(job, study, pooled)

    with _timed(seconds, "posterior"):
        main = await _explore(job, study, pooled, spread, calibration=False)

    job.progress.status("summarising")
    evidence = main.evidence
    if len({task.is_calibration for task in study.tasks.values()}) == 2:
        evidence = Evidence(evidence.log - prior.evidence.log, float(np.hypot(evidence.se, prior.evidence.se)))
    sampled = await pooled_and_derived(study, small_enough(study, main.posterior, job.settings), main.target)
    positions = sampled.pooling([each.draws.position for each in sampled.posterior.regions])
    calibrated = prior.posterior.thinned(COMPACT_PRIOR_THINNING) if job.compact else prior.posterior
    return Inference(
        name=job.name,
        compact=job.compact,
        settings=job.settings,
        device=job.runner.device,
        main=_lightened(sampled) if job.compact else sampled,
        prior=_lightened(await pooled_and_derived(prior_study, calibrated, prior.target)),
        evidence=evidence,
        whole_evidence=main.evidence,
        pointwise=await pointwise(study, main.target, positions, compact=job.compact),
        phi_nodes=main.target.data.phi_nodes,
        quadrature_error=main.quadrature_error,
        notices=[notice.summary for notice in notices],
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


def _calibration_data(study: Study) -> Data:
    return quadrature.first_data(study).weighted([task.is_calibration for task in study.tasks.values()])


def _digest(data: Data) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(data):
        digest.update((np.asarray(leaf) + 0).tobytes())  # which makes −0 into 0
    return digest.hexdigest()


async def _calibrated(job: _Job, study: Study, pooled: Study) -> tuple[Study, _Explored, Gaussian]:
    prior_study = study if _calibrates_effects(study) else pooled
    digest = _digest(data := _calibration_data(prior_study))
    work = partial(_calibrate, job._replace(name=digest), prior_study, pooled)
    return prior_study, *await job.runner.once((prior_study.model, digest, data.float32_nodes, job.settings), work)


async def _calibrate(job: _Job, study: Study, pooled: Study) -> tuple[_Explored, Gaussian]:
    """It is named for its data, so fits that share a calibration task share this too."""
    dimension = pooled.model.dimension
    brief = job._replace(settings=replace(job.settings, chains=CALIBRATION_CHAINS, draws=CALIBRATION_DRAWS))
    prior = await _explore(brief, study, pooled, standard_normal(dimension), calibration=True)
    positions = np.concatenate([each.draws.flat().position for each in prior.posterior.mattering])[:, :dimension]
    return prior, independent(positions.mean(0), positions.std(0) + 1e-9)


def _target(job: _Job, study: Study, *, calibration: bool = False) -> Target:
    identity = (job.settings.seed, job.name, calibration)
    target = Target.of(job.runner, study.model, quadrature.first_data(study), study.model.dimension, identity)
    target = replace(target, blocks=blocks_of(study), progress=job.progress, deadline=job.deadline)
    if not calibration:
        return target
    # A whole wave may be waiting for these two chains, so they run on cores.
    target = target.with_data(_calibration_data(study)).on_cores()
    return replace(target, progress=OneStage(job.progress, "sampling the prior"))


def _compile(job: _Job, study: Study) -> None:
    target = _target(job, study)
    if (kind := (target.stages, flattened(target.data)[1])) in job.runner.prepared:
        return
    job.runner.prepared.add(kind)
    # This one needs no gradient, so it compiles while the others are still being traced.
    prepare_apply(quadrature.finer(target), Method(target.log_density, "describe"))
    prepare_walks(target)
    prepare_apply(target, Method(target.log_density, "monitored"))
    if (derived := Derived.of(study)).dims:
        prepare_apply(target, derived)
    quantities = sum(math.prod(each.shape) for each in study.model.variables if not each.is_effect)
    prepare_routines(target, {job.settings.chains, CALIBRATION_CHAINS}, quantities)


async def _explore(job: _Job, study: Study, pooled: Study, spread: Gaussian, *, calibration: bool) -> _Explored:
    """Search the pooled model, and sample the full one."""
    target, chains = _target(job, pooled, calibration=calibration), job.settings.chains
    tasks = [name for name, task in study.tasks.items() if task.is_calibration or not calibration]
    hints = await hints_from_fewer_trials(target, spread, sum(study.counted[name].counts.sum() for name in tasks))
    target, hints = await centred_at_a_peak(target, spread, hints)

    found = await search(target, spread, chains, hints, thorough=not calibration)
    while (coarse := await quadrature.share_to_mend(target, found)) > quadrature.MISLEADING_SHARE:
        target = quadrature.finer(target)
        found = await search(target.named("finer"), spread, chains, found.peaks, thorough=not calibration)
    if study.has_effects:
        full = _target(job, study, calibration=calibration)
        full = quadrature.with_nodes(full, target.data.phi_nodes, in_float32=target.data.float32_nodes is not None)
        target, found = await with_effects(study, full.named("effects"), found, spread, chains)
        coarse = await quadrature.share_to_mend(target, found)
    while coarse > quadrature.WARM_SHARE_LARGE:
        target, found = await quadrature.refined(target, found)
        coarse = await quadrature.share_to_mend(target, found)

    while True:
        exact, monitor = (
            quadrature.ExactLogDensity(target),
            partial(target.apply, Method(target.log_density, "monitored")),
        )
        try:
            posterior = await sample(target, found, job.settings, Readings(monitor, exact))
        except quadrature.TooCoarseError:
            target, found = await quadrature.refined(target, found)
        else:
            return _Explored(exact.target, posterior, exact.error)


def _lightened(sampled: Sampled) -> Sampled:
    """A result does not need the positions, and they are most of what a worker would be sent."""
    regions = [each._replace(draws=each.draws.without_coordinates()) for each in sampled.posterior.regions]
    return sampled._replace(posterior=sampled.posterior._replace(regions=regions))


async def pooled_and_derived(study: Study, posterior: Posterior, target: Target) -> Sampled:
    rng = target.rng("pooling")
    by_mode = [pooling([posterior.regions[at] for at in mode.regions], rng) for mode in posterior.modes]
    derived = [await _derived(study, target, region.draws) for region in posterior.regions]
    return Sampled(study, posterior, pooling(posterior.regions, rng), by_mode, derived)


async def _derived(study: Study, target: Target, draws: Draws) -> dict[str, np.ndarray]:
    if not (derived := Derived.of(study)).dims:
        return {}
    values = await target.apply(derived, draws.flat().position)
    return {name: values[name].reshape(*draws.shape, *values[name].shape[1:]) for name in derived.dims}
