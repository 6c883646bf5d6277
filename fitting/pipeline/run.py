"""The order of a fit: the calibration tasks alone, then everything, then any effects."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fitting.errors import InputError
from fitting.inference.evidence import Evidence
from fitting.inference.gaussian import Gaussian, independent
from fitting.inference.posterior import Posterior
from fitting.inference.runner import Runner
from fitting.inference.sampling import sample
from fitting.inference.search import MAX_PEAKS, NoFiniteDensityError, find_peaks
from fitting.inference.target import Target
from fitting.inference.warmup import Mode, scout, settle
from fitting.models.density import Method
from fitting.pipeline import quadrature
from fitting.pipeline.centring import centred, search_and_centre
from fitting.pipeline.uninformed import uninformed
from fitting.progress import Progress
from fitting.settings import DEFAULT_ESS, DEFAULT_ESS_WITH_EFFECTS, Settings
from fitting.study import Study
from fitting.study.describe import unused

_SEARCHABLE_TRIALS = 4000
_CALIBRATION_DRAWS = 750
_EFFECT_WINDOWS = (100, 150, 200)


class Explored(NamedTuple):
    target: Target
    posterior: Posterior
    starts: int
    quadrature_error: float

    @property
    def evidence(self) -> Evidence:
        offset = sum((task.statistics * task.centre).sum() for task in self.target.data.tasks)
        return self.posterior.evidence._replace(log=self.posterior.evidence.log + float(offset))


@dataclass
class Inference:
    """`calibration` is the posterior given the calibration tasks alone. It supplies starts, and the evidence's base."""

    study: Study
    settings: Settings
    runner: Runner
    name: str = ""
    progress: Progress = field(default_factory=Progress)
    seconds: dict[str, float] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)

    def run(self) -> "Inference":
        try:
            self._run()
        except NoFiniteDensityError:
            raise InputError(
                f"{self.study.name}: the data have probability zero at every start. Try a `lapse`."
            ) from None
        return self

    def _run(self) -> None:
        study = self.study
        study.require_something_to_fit()
        default_ess = DEFAULT_ESS_WITH_EFFECTS if study.has_effects else DEFAULT_ESS
        self.settings = replace(self.settings, target_ess=self.settings.target_ess or default_ess)
        self.pooled = study.pooled() if study.has_effects else study
        dimension = self.pooled.model.dimension
        with self._timed("compile"):
            self.progress.status("compiling")
            self._compile(self.pooled)
            if study.has_effects:
                self._compile(study)
            self.notices = unused(study) + uninformed(self.pooled, self._target(self.pooled))
        for notice in self.notices:
            self.progress.notice(notice)
        with self._timed("calibration"):
            effects = {variable.name for variable in study.model.variables if variable.is_effect}
            calibrated = any(effects & set(task.reach) for task in study.tasks.values() if task.is_calibration)
            self.calibrated_study = study if calibrated else self.pooled
            short = replace(self.settings, chains=2, draws=_CALIBRATION_DRAWS)
            anywhere = independent(np.zeros(dimension), np.ones(dimension))
            self.calibration = self._explore(self.calibrated_study, anywhere, short, calibration=True)
        positions = np.concatenate([each.mode.draws.position for each in self.calibration.posterior.mattering])
        spread = independent(positions.mean((0, 1))[:dimension], positions.std((0, 1))[:dimension] + 1e-9)
        with self._timed("posterior"):
            self.main = self._explore(study, spread, self.settings, calibration=False)

    @property
    def evidence(self) -> Evidence:
        """Of the main tasks, given the calibration tasks."""
        roles = {task.is_calibration for task in self.study.tasks.values()}
        joint, base = self.main.evidence, self.calibration.evidence
        return Evidence(joint.log - base.log, float(np.hypot(joint.se, base.se))) if len(roles) == 2 else joint

    def describe(self, positions: np.ndarray) -> Any:
        return quadrature.describe(self.main.target, positions)

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[stage] = round(time.perf_counter() - began, 3)

    def _target(self, study: Study, calibration: bool = False) -> Target:
        data, status = study.data, self.progress.status
        if calibration:
            data = data.weighted([task.is_calibration for task in study.tasks.values()])
        say: Callable[[str], None] = (lambda _: status("sampling the prior")) if calibration else status
        return Target(
            self.runner, study.model, data, (self.settings.seed, self.name, calibration), say, lockstep=not calibration
        )

    def _compile(self, study: Study) -> None:
        target, dimension = self._target(study), study.model.dimension
        target.prepare(dimension)
        target.prepare_apply(Method(study.model, "monitored"), dimension)
        quadrature.finer(target).prepare_apply(Method(study.model, "describe"), dimension)

    def _explore(self, study: Study, spread: Gaussian, settings: Settings, *, calibration: bool) -> Explored:
        target = self._target(self.pooled, calibration)
        hints = self._hints_from_fewer_trials(target, spread, calibration)
        while True:
            search, target = search_and_centre(target, spread, hints)
            modes, hints = scout(target, search.worthwhile), [*hints, *search.worthwhile]
            if quadrature.can_refine(target) and quadrature.error(target, modes[:1]) > quadrature.TOLERANCE:
                target = quadrature.finer(target)
                continue
            modes, sampled = settle(target, modes, settings.chains), target
            if study.has_effects:
                full = quadrature.with_nodes(self._target(study, calibration), target.data.phi_nodes).named("effects")
                sampled, modes = self._with_effects(study, full, modes, settings)
            monitor = Method(study.model, "monitored")
            posterior = sample(sampled, modes, settings, lambda positions: sampled.apply(monitor, positions))  # noqa: B023
            error = quadrature.error(sampled, [each.mode for each in posterior.mattering])
            if error <= quadrature.TOLERANCE or not quadrature.can_refine(target):
                return Explored(sampled, posterior, search.starts, error)
            target = quadrature.finer(target)

    def _hints_from_fewer_trials(self, target: Target, spread: Gaussian, calibration: bool) -> list[Gaussian]:
        """Very many trials make the density too steep to search, so search a scaled-down copy of them first."""
        tasks = [name for name, task in self.study.tasks.items() if task.is_calibration or not calibration]
        share = _SEARCHABLE_TRIALS / max(1, sum(self.study.counted[name].counts.sum() for name in tasks))
        if share > 1 / 4:
            return []
        gentle = target.with_data(target.data.weighted([share] * len(self.study.tasks))).named("gentle")
        wider = spread._replace(scale=np.maximum(spread.scale, np.minimum(spread.scale / np.sqrt(share), 1)))
        peaks = find_peaks(gentle, wider).peaks[:MAX_PEAKS]
        return [peak.gaussian._replace(scale=peak.gaussian.scale * np.sqrt(share)) for peak in peaks]

    def _with_effects(
        self, study: Study, target: Target, pooled: list[Mode], settings: Settings
    ) -> tuple[Target, list[Mode]]:
        """Begin where the pooled fit settled, with everyone alike and small sds."""
        variables = study.model.variables[len(self.pooled.model.variables) :]
        is_effect = np.repeat([each.is_effect for each in variables], [each.site.size for each in variables])
        starts = [
            mode.metric.linearised().extended(np.where(is_effect, 0, -1.5), np.where(is_effect, 1, 0.2))
            for mode in pooled
        ]
        target = centred(target, starts[0])
        return target, settle(target, scout(target, starts), settings.chains, _EFFECT_WINDOWS)
