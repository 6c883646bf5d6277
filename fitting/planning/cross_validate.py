"""Leave-participants-out cross-validation."""

from typing import Unpack

import numpy as np
import pandas as pd
from scipy.special import log_softmax, logsumexp

from fitting.analysis.compare import Fits, named_fits
from fitting.batch.engine import Work, run_many
from fitting.errors import InputError
from fitting.inference.runner import Runner
from fitting.inference.target import Target
from fitting.models.density import Description
from fitting.pipeline import Inference, infer, quadrature
from fitting.pipeline.classes import summed
from fitting.settings import Keywords
from fitting.single import as_settings
from fitting.study import Study
from fitting.study.people import refuse_id_at_two_sites
from fitting.study.rules import trial_counts

_DRAWS_AT_ONCE = 256


def _people(study: Study) -> dict[str, np.ndarray]:
    """Each row's person, in the main tasks."""
    people = {}
    for at, name in enumerate(name for name, task in study.tasks.items() if not task.is_calibration):
        if not study.trials[name].has("participant"):
            raise InputError(f"{study.name}: task {name} has no `participant` column, so no one can be left out.")
        prefix = "" if study.spec.shared_participants else f"{at}:"
        study.trials[name].refuse_missing("participant")
        refuse_id_at_two_sites(study.trials[name], study.tasks[name].spec)
        people[name] = prefix + study.trials[name].map("participant", str, object)
    if not people:
        raise InputError(f"{study.name}: has only calibration tasks.")
    return people


async def _held_out_scores(
    runner: Runner, inference: Inference, whole: Study, people: dict[str, np.ndarray], held_out: pd.Index
) -> np.ndarray:
    """Each person's log predictive density, of all their trials together.

    They are in the model with no trials, so their own effects are draws from the population.
    """
    fitted, scores = inference.main.study, []
    target = quadrature.with_nodes(
        Target.of(runner, fitted.model, fitted.data, fitted.model.dimension), inference.phi_nodes
    )
    for region in inference.main.posterior.mattering:
        positions, parts = region.draws.flat().position, []
        for start in range(0, len(positions), _DRAWS_AT_ONCE):
            described = await quadrature.describe(target, positions[start : start + _DRAWS_AT_ONCE])
            parts.append(_scores(described, whole, people, held_out))
        scores.append(np.log(region.weight / len(positions)) + logsumexp(np.concatenate(parts), 0))
    return logsumexp(scores, 0)


def _scores(described: Description, whole: Study, people: dict[str, np.ndarray], held_out: pd.Index) -> np.ndarray:
    """[draw, person]. A class is summed out over all the person's trials that share it."""
    total, by_class, pairs = np.zeros((len(described.log_density), len(held_out))), [], []
    for name, person in people.items():
        counted, who = whole.counted[name], held_out.get_indexer(person)
        counts = trial_counts(whole.trials[name]) * (counted.trial == np.arange(len(who)))
        rows = np.flatnonzero((who >= 0) & (counts > 0))
        terms, observations = described.terms[list(whole.tasks).index(name)], counted.observation[rows]
        own = counted.log_likelihoods(terms, observations) * counts[rows]
        if whole.tasks[name].per:
            by_class.append(own)
            pairs.append([who[rows], counted.data.units[counted.cell[observations]]])
        else:
            total += summed(own, who[rows], len(held_out))
    if by_class:
        (who, unit), pair = np.unique(np.hstack(pairs), axis=1, return_inverse=True)
        belief = log_softmax(described.class_log_odds, -1)[:, unit].swapaxes(1, 2)
        joint = belief + summed(np.concatenate(by_class, -1), pair, len(who))
        total += summed(logsumexp(joint, 1), who, len(held_out))
    return total


def cross_validate(fits: Fits, folds: int = 5, *, progress: bool = True, **settings: Unpack[Keywords]) -> pd.DataFrame:
    """Refit each model without each fold of people, and score it on them.

    Args:
        fits: Fits or their folders, in a list or by name.
        folds: Into which people are dealt.
        progress: Whether to show progress.
        **settings: Any of the fields of `Settings`.

    Returns:
        `elpd_cv`, and its differences from the best.

    Examples:
        >>> table = fitting.cross_validate({"two goals": fit, "one": rival_fit}, folds=2)
    """
    chosen, studies = as_settings(settings), {name: fit.study for name, fit in named_fits(fits).items()}
    people = {name: _people(study) for name, study in studies.items()}
    everyone = {tuple(np.unique(np.concatenate(list(each.values())))) for each in people.values()}
    if len(everyone) > 1:
        raise InputError("the fits have different participants, so they cannot be compared.")
    shuffled = np.random.default_rng(chosen.seed).permutation(np.array(everyone.pop(), object))
    if not 2 <= folds <= len(shuffled):
        raise InputError(f"folds is {folds}, and should be from 2 to the {len(shuffled)} participants.")

    async def score(runner: Runner, job: tuple[str, int]) -> tuple[np.ndarray, bool]:
        name, fold = job
        study, held_out = studies[name], pd.Index(shuffled[fold::folds])
        kept = {}
        for task, person in people[name].items():
            counts = trial_counts(study.trials[task]) * (held_out.get_indexer(person) < 0)
            kept[task] = study.trials[task].with_column("count", counts.astype(str))
        inference = await infer(study.with_trials(kept, same_levels=True), chosen, runner, f"{name} {fold}")
        return await _held_out_scores(runner, inference, study, people[name], held_out), bool(inference.problems)

    jobs = [(name, fold) for name in studies for fold in range(folds)]
    results = iter(run_many(Work(score, lambda _, scored: scored), jobs, chosen, progress))
    by_model = [list(zip(*(next(results) for _ in range(folds)), strict=True)) for _ in studies]
    scores = np.array([np.concatenate(each[0]) for each in by_model])
    differences = scores - scores[scores.sum(1).argmax()]
    return pd.DataFrame({
        "model": list(studies),
        "elpd_cv": scores.sum(1),
        "elpd_cv_se": np.sqrt(len(shuffled) * scores.var(1)),
        "elpd_cv_diff": differences.sum(1),
        "elpd_cv_diff_se": np.sqrt(len(shuffled) * differences.var(1)),
        "failed_folds": [sum(each[1]) for each in by_model],
    })  # fmt: skip
