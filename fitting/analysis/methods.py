"""The methods paragraph. It is written from what the result records, so it holds for any stored fit."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from fitting.analysis.paper import with_greek
from fitting.inference.posterior import MATTERS
from fitting.models.responses import Choice, Points, Rating, Slider, YesNo
from fitting.results import StoredFit
from fitting.results.migration import shareable_description
from fitting.results.stored_task import StoredTask
from fitting.spec import as_list
from fitting.tables.account import counted

_MODELS = {
    "politeness": "the Rational Speech Act model of politeness",
    "vanilla": "the basic Rational Speech Act model",
    "reference": "a Rational Speech Act model of reference games",
}
_LIKELIHOODS = {
    Choice: "choices, with a categorical likelihood",
    YesNo: "yes/no answers, with a Bernoulli likelihood",
    Rating: "ratings, with an ordered logistic likelihood",
    Slider: "slider values, with a normal likelihood censored at both ends",
    Points: "shares of points, with a Dirichlet-multinomial likelihood",
}


def methods(fit: StoredFit) -> str:
    """A paragraph for a paper: the model, each likelihood, the people, the priors, the sampler and its checks.

    Args:
        fit: A fit.

    Examples:
        >>> paragraph = fitting.methods(fit)
    """
    tasks = (sentence for task in fit.tasks.values() for sentence in _task(fit, task))
    return " ".join([*_model(fit.run), *tasks, *_parameters(fit), *_sampling(fit.run), *_diagnostics(fit)])


def _listed(words: Iterable[object]) -> str:
    *others, last = map(str, words)
    return f"{', '.join(others)} and {last}" if others else last


def _model(run: dict[str, Any]) -> Iterator[str]:
    name, versions = run["study"].get("model", "politeness"), run["versions"]
    yield (
        f"We fitted {_MODELS.get(name, f'the model in {name}')} with rsa-jax {versions['rsa-jax']} "
        f"(JAX {versions['jax']}, NumPyro {versions['numpyro']})."
    )
    if run["equations"]:
        yield f"For a state s, an utterance u, literal meanings θ and costs c, it has {'; '.join(run['equations'])}."
    for cost, members in run["study"].get("costs", {}).items():
        if isinstance(members, list):
            yield f"The cost of {cost} applies to {_listed(members)}."


def _task(fit: StoredFit, task: StoredTask) -> Iterator[str]:
    entry, (about, size, *account) = fit.run["study"]["tasks"][task.name], shareable_description(fit.run, task.name)
    agent = entry.get("agent") or "the agent of its class"
    question = re.search(r"given (.*?), asks (.*?);", about)
    assert question is not None
    prediction = f"the prediction of {agent} for the {question[2]}"
    if question[1] != "nothing":
        prediction += f" given the {_listed(question[1].replace('the ', '').split(', '))}"
    if "with lapses" in about:
        prediction += ", mixed with guesses at the lapse rate"
    yield f"The {task.name} task had {size.partition(', in ')[0]}."
    yield f"They were modelled as {_LIKELIHOODS[type(task.response)]}, around {prediction}."
    if classes := entry.get("classes"):
        members = _listed(f"{name} ({agent})" for name, agent in classes.items())
        yield f"Each {entry.get('per', 'participant')} was of one latent class, which was summed out: {members}."
    if task.is_calibration and len(fit.tasks) > 1:
        yield "It was fitted jointly with the others, and the evidence is conditional on it."
    if dropped := [_exclusion(line) for line in account if ": dropped " in line]:
        yield f"We left out {'; '.join(dropped)}."


def _exclusion(line: str) -> str:
    reason, _, amount = line.rpartition(": dropped ")
    if reason.startswith("exclude "):
        reason = re.sub(
            r"column = '(.*?)'|, drop = '\w+'|,(?= \w+ = )|(?<=\d)\.0\b", r"\1", reason.removeprefix("exclude ")
        )
        reason = re.sub(r"(\w+) = ", lambda key: key[1].replace("_", " ") + " ", reason)
    return f"{amount} ({reason.replace('where ', 'all but ', 1) if reason.startswith('where ') else reason})"


def _parameters(fit: StoredFit) -> Iterator[str]:
    run = fit.run
    used = {row["parameter"] for row in run["priors"]}
    for name, entry in run["study"].get("parameters", {}).items():
        symbol, is_fitted = with_greek(name), name in set(fit.summary["parameter"])
        if name in used and (by := as_list(entry.get("by", []))):
            yield f"A separate {symbol} was {'estimated' if is_fitted else 'set'} for each {' × '.join(by)}."
        if predictors := [each for each in as_list(entry.get("predictors", [])) if f"{name}_slope_{each}" in used]:
            yield f"On its unconstrained scale, {symbol} was linear in {_listed(predictors)}."
        if groups := [each for each in as_list(entry.get("varies", [])) if f"{name}_sd_{each}" in used]:
            slopes = f", with correlated random slopes for {entry['random_slopes']}" if "random_slopes" in entry else ""
            yield f"{symbol} varied by {_listed(groups)}, with normal effects on its unconstrained scale{slopes}."
    priors = [
        f"{with_greek(row['parameter'])} {'' if row['prior'].startswith('fixed') else '~ '}"
        + re.sub(r"; (.*)", r" (\1)", re.sub(r"; (varies by|with random slopes) [^;]*", "", row["prior"]))
        for row in run["priors"]
    ]
    yield f"The priors and fixed values were {'; '.join(priors)}."
    for name, expression in fit.derived.items():
        yield f"For each draw, we computed {name} = {with_greek(expression)}."
    if run["phi_nodes"]:
        yield f"The listener's uncertainty about φ was integrated with {run['phi_nodes']} Gauss-Legendre nodes."


def _sampling(run: dict[str, Any]) -> Iterator[str]:
    settings, search, regions, modes = run["settings"], run["search"], run["regions"], run["modes"]
    ways = [f"quasi-Newton optimisation from {run['starts']:,} dispersed starts"]
    if search:
        ways += [
            f"{search['held_climbs']:,} restarts from displaced peaks",
            f"{search['excursions']:,} displaced chains",
        ]
    chains, draws = settings["chains"], _listed(f"{region['draws']:,}" for region in regions)
    if run["sampler"] != "rsa-jax":
        yield f"We ran {chains} chains of {run['sampler']}, and kept {draws} draws of each."
        yield f"They were checked against a separate fit, which searched for modes by {_listed(ways)}."
        return
    found = counted(len(modes), "mode")
    if len(modes) > 1:
        found += f", with {_listed(f'{100 * mode["weight"]:.2g}%' for mode in modes)} of the mass"
    yield f"A search by {_listed(ways)} found {found}."
    sampler = "the No-U-Turn sampler, with within-orbit adaptive steps," if search else "the No-U-Turn sampler"
    how = f"{settings['precision']} on a {run['device']['platform'].upper()}; seed {run['seed']}"
    if len(regions) == 1:
        yield f"We ran {chains} chains of {sampler} for {draws} draws each after warm-up ({how})."
    else:
        yield (
            f"We ran {chains} chains of {sampler} in each of {len(regions)} disjoint parts of the parameter space, for "
            f"{draws} draws a chain after warm-up ({how}), and pooled the parts in proportion to their mass."
        )
    yield "Masses and the evidence were estimated by bridge sampling."


def _diagnostics(fit: StoredFit) -> Iterator[str]:
    run = fit.run
    r_hat = f"the largest rank-normalised split R-hat was {run['max_r_hat'] or float('nan'):.3f}"
    if len(run["modes"]) > 1:
        r_hat += f" within any mode that has {MATTERS:.0%} of the mass or more"
    if len(run["regions"]) > 1:
        r_hat += ", combined from each part's own chains"
    yield f"Over the population's parameters, {r_hat}."
    yield f"Their least bulk effective sample size was {run['min_ess_bulk'] or 0:,.0f}."
    if (individual := fit.summary["r_hat"][~fit.of_the_population]).notna().any():
        yield f"Over individuals' own values, the largest R-hat was {individual.max():.3f}."
    yield f"There were {sum(mode['divergences'] for mode in run['modes']):,} divergent transitions."
    if not fit.trusted:
        yield "The fit failed its convergence checks."
    yield f"Intervals are equal-tailed {run['settings']['interval'] * 100:g}% credible intervals."
