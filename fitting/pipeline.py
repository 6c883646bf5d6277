"""From a study to its posterior: the engine, with what only a study knows of starts, effects and quadrature."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fitting.errors import InputError
from fitting.inference.evidence import Evidence
from fitting.inference.gaussian import Gaussian, independent
from fitting.inference.posterior import MATTERS, Posterior
from fitting.inference.runner import Runner
from fitting.inference.sampling import sample
from fitting.inference.search import MAX_PEAKS, NoFiniteDensityError, find_peaks
from fitting.inference.target import Target
from fitting.inference.warmup import Mode, scout, settle
from fitting.models.density import Data, Method
from fitting.progress import Progress
from fitting.settings import DEFAULT_ESS, DEFAULT_ESS_WITH_EFFECTS, Settings
from fitting.study import Study
from fitting.study.describe import unused
from fitting.study.study import with_quadrature

MAX_PHI_NODES = 1024
# In nats. The sd of the error over draws bounds how far any posterior mean moves, in posterior sds.
QUADRATURE_TOLERANCE = 0.05
_QUADRATURE_DRAWS = 128
_TOO_LARGE_FOR_FLOAT32 = 1e5  # a log density at which climbs lose the digits to finish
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

    @property
    def phi_nodes(self) -> int | None:
        return _nodes(self.target.data)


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
        require_something_to_fit(study)
        default_ess = DEFAULT_ESS_WITH_EFFECTS if study.has_effects else DEFAULT_ESS
        self.settings = replace(self.settings, target_ess=self.settings.target_ess or default_ess)
        self.pooled = study.pooled() if study.has_effects else study
        dimension = self.pooled.model.dimension
        with self._timed("compile"):
            self.progress.status("compiling")
            self._compile(self.pooled)
            if study.has_effects:
                self._compile(study)
            self._name_uninformed()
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
        """By the finer quadrature that the check uses, so that one compiled program serves both."""
        return _describe(self.main.target, positions)

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[stage] = round(time.perf_counter() - began, 3)

    def _target(self, study: Study, calibration: bool = False) -> Target:
        data, status = study.data, self.progress.status
        if calibration:
            data = _weighted(data, [task.is_calibration for task in study.tasks.values()])
        say: Callable[[str], None] = (lambda _: status("sampling the prior")) if calibration else status
        return Target(
            self.runner, study.model, data, (self.settings.seed, self.name, calibration), say, lockstep=not calibration
        )

    def _compile(self, study: Study) -> None:
        target, dimension = self._target(study), study.model.dimension
        target.prepare(dimension)
        target.prepare_apply(Method(study.model, "monitored"), dimension)
        _finer(target).prepare_apply(Method(study.model, "describe"), dimension)

    def _name_uninformed(self) -> None:
        """A coordinate whose gradient is the prior's wherever it is tried does not reach the data."""
        study, target = self.pooled, self._target(self.pooled)
        points = target.rng("uninformed").normal(0, 0.5, (8, study.model.dimension))
        prior_only = replace(target, data=_weighted(study.data, [False] * len(study.tasks)))
        change = np.abs(target.evaluate(points)[1] - prior_only.evaluate(points)[1])
        unmoved = (change <= 100 * np.finfo(self.runner.precision).eps).all(0)
        self.notices = unused(self.study)
        for variable, place in zip(study.model.variables, study.model.places(), strict=True):
            idle = unmoved[place].reshape(variable.site.free_shape)
            idle = idle.all(-1) if variable.site.prior.name == "Dirichlet" else idle
            names = [variable.name] if idle.all() else [f"part of {variable.name}"] * bool(idle.any())
            if not idle.all() and variable.name not in study.layout.fills:
                labels = [study.layout.labels(dim) for dim in study.layout.dims[variable.name]]
                cells = [
                    ", ".join(str(each[at]) for each, at in zip(labels, index, strict=False))
                    for index in np.argwhere(idle)
                ]
                names = [f"{variable.name}[{cell}]" for cell in cells[:5]] + ["others"] * (len(cells) > 5)
            if names:
                self.notices.append(f"No task can inform {', '.join(names)}: the posterior will be the prior.")
        for notice in self.notices:
            self.progress.notice(notice)

    def _explore(self, study: Study, spread: Gaussian, settings: Settings, *, calibration: bool) -> Explored:
        target = self._target(self.pooled, calibration)
        hints = self._hints_from_fewer_trials(target, spread, calibration)
        while True:
            search = find_peaks(target, spread, hints)
            if self.runner.precision == "float32":
                target = _centred(target, search.worthwhile[0])
                if abs(search.peaks[0].height) > _TOO_LARGE_FOR_FLOAT32:
                    search = find_peaks(target, spread, [*hints, *search.worthwhile])
                    target = _centred(target, search.worthwhile[0])
            modes, hints = scout(target, search.worthwhile), [*hints, *search.worthwhile]
            if _can_refine(target) and _quadrature_error(target, modes[:1]) > QUADRATURE_TOLERANCE:
                target = _finer(target)
                continue
            modes, sampled = settle(target, modes, settings.chains), target
            if study.has_effects:
                full = _with_nodes(self._target(study, calibration), _nodes(target.data)).named("effects")
                sampled, modes = self._with_effects(study, full, modes, settings)
            monitor = Method(study.model, "monitored")
            posterior = sample(sampled, modes, settings, lambda positions: sampled.apply(monitor, positions))  # noqa: B023
            error = _quadrature_error(sampled, [each.mode for each in posterior.modes if each.weight >= MATTERS])
            if error <= QUADRATURE_TOLERANCE or not _can_refine(target):
                return Explored(sampled, posterior, search.starts, error)
            target = _finer(target)

    def _hints_from_fewer_trials(self, target: Target, spread: Gaussian, calibration: bool) -> list[Gaussian]:
        """Very many trials make the density too steep to search, so search a scaled-down copy of them first."""
        tasks = [name for name, task in self.study.tasks.items() if task.is_calibration or not calibration]
        share = _SEARCHABLE_TRIALS / max(1, sum(self.study.counted[name].counts.sum() for name in tasks))
        if share > 1 / 4:
            return []
        gentle = replace(target, data=_weighted(target.data, [share] * len(self.study.tasks))).named("gentle")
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
        if self.runner.precision == "float32":
            target = _centred(target, starts[0])
        return target, settle(target, scout(target, starts), settings.chains, _EFFECT_WINDOWS)


def require_something_to_fit(study: Study) -> None:
    if not study.tasks:
        raise InputError(f"{study.name}: tasks: there is no task to fit. Add a [tasks.NAME] with `agent` and `file`.")
    if all(variable.is_effect or "_sd_" in variable.name for variable in study.model.variables):
        raise InputError(f"{study.name}: parameters: every parameter is fixed. Give one a prior, or use `predict`.")


def _weighted(data: Data, weights: Sequence[float]) -> Data:
    """Scale each task's trials. Even a weight of 0 leaves the shapes, and so the compiled code, as they are."""
    return data._replace(
        tasks=tuple(
            task._replace(statistics=task.statistics * weight) for task, weight in zip(data.tasks, weights, strict=True)
        )
    )


def _centred(target: Target, near: Gaussian) -> Target:
    """For float32: each cell's terms count from their values at a peak, so that large sums keep their digits."""
    centres = [
        np.nan_to_num(terms[0], neginf=0).astype(np.float32).astype(float)
        for terms in _describe(target, near.mean[None]).terms
    ]
    tasks = tuple(task._replace(centre=centre) for task, centre in zip(target.data.tasks, centres, strict=True))
    return replace(target, data=target.data._replace(tasks=tasks)).with_rounding(near)


def _nodes(data: Data) -> int | None:
    return data.constants["quadrature"].shape[1] if "quadrature" in data.constants else None


def _with_nodes(target: Target, nodes: int | None) -> Target:
    return replace(target, data=with_quadrature(target.data, nodes)) if nodes else target


def _can_refine(target: Target) -> bool:
    return (_nodes(target.data) or MAX_PHI_NODES) < MAX_PHI_NODES


def _finer(target: Target) -> Target:
    return _with_nodes(target, 2 * (_nodes(target.data) or 0))


def _describe(target: Target, positions: np.ndarray) -> Any:
    return _finer(target).apply(Method(target.log_density, "describe"), positions)  # type: ignore[arg-type]


def _quadrature_error(target: Target, modes: list[Mode]) -> float:
    """The root mean square change in the log density of draws, when the nodes are doubled, beyond rounding."""
    if not _nodes(target.data):
        return 0.0
    errors = []
    for mode in modes:
        positions, coarse = mode.draws.position.reshape(-1, len(mode.metric.centre)), mode.draws.log_density.ravel()
        some = np.linspace(0, len(coarse) - 1, _QUADRATURE_DRAWS).astype(int)
        errors.append(np.sqrt(np.mean((_describe(target, positions[some]).log_density - coarse[some]) ** 2)))
    return float(np.maximum(np.max(errors) - 2 * target.rounding, 0))
