"""The same model as ordinary NumPyro statements."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import rsa_jax
from fitting.models.density import Data, Model
from fitting.models.responses import Categorical
from fitting.models.sites import Site


def as_numpyro(model: Model, data: Data, tasks: Sequence[str]) -> Callable[..., None]:
    def rsa_model(observed: bool = True) -> None:
        """With `observed=False`, choices, yes/no answers and ratings are drawn as counts, not conditioned on."""
        values = model.filled({each.site.name: _sampled(each.site) for each in model.variables}, data)
        for name in data.fills:
            numpyro.deterministic(name, values[name])
        distributions = model.distributions(values, data)
        terms = model.terms(distributions, data)
        _, log_shares, log_odds = model.log_likelihood(values, terms, data)
        if model.shares and observed:
            numpyro.factor("classes_log_likelihood", rsa_jax.logsumexp(log_odds).sum())
        elif model.shares:
            classes = numpyro.sample("classes", dist.Categorical(logits=log_shares).to_event(1))
        for name, task, arrays, each, own in zip(tasks, model.tasks, data.tasks, distributions, terms, strict=True):
            categorical = isinstance(task.response, Categorical)
            numpyro.deterministic(f"{name}_predicted", jnp.exp(each) if categorical else each)
            if observed and arrays.units is None:
                numpyro.factor(f"{name}_log_likelihood", arrays.log_likelihood(own))
            elif categorical and not observed:
                if arrays.units is not None:
                    each = each[classes[arrays.units], jnp.arange(len(arrays.units))]
                trials = arrays.statistics.sum(-1).round().astype(int)
                counts = dist.Multinomial(trials, jnp.exp(each), total_count_max=int(trials.max()), validate_args=False)
                numpyro.sample(f"{name}_counts", counts.to_event(1))

    return rsa_model


def _sampled(site: Site) -> Any:
    prior = site.prior.distribution().expand(site.batch_shape).to_event()
    if site.ordered:
        return numpyro.deterministic(site.name, site.sorted(numpyro.sample(f"{site.name}_unordered", prior)))
    return numpyro.sample(site.name, prior)
