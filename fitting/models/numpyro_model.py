"""The same model as ordinary NumPyro statements."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from fitting.models.density import Data, Model
from fitting.models.responses import Categorical


def as_numpyro(model: Model, data: Data, tasks: Sequence[str]) -> Callable[..., None]:
    def rsa_model(observed: bool = True) -> None:
        """With `observed=False`, choices, yes/no answers and ratings are drawn as counts, not conditioned on."""
        samples = {}
        for site in (variable.site for variable in model.variables):
            samples[site.name] = numpyro.sample(
                site.name, site.prior.distribution().expand(site.batch_shape).to_event()
            )
        values = model.filled(samples, data)
        for name in data.fills:
            numpyro.deterministic(name, values[name])
        for name, task, arrays, each in zip(
            tasks, model.tasks, data.tasks, model.distributions(values, data), strict=True
        ):
            categorical = isinstance(task.response, Categorical)
            numpyro.deterministic(f"{name}_predicted", jnp.exp(each) if categorical else each)
            if observed:
                numpyro.factor(f"{name}_log_likelihood", arrays.log_likelihood(task.response.terms(each)))
            elif categorical:
                trials = arrays.statistics.sum(-1).round().astype(int)
                counts = dist.Multinomial(trials, jnp.exp(each), total_count_max=int(trials.max()), validate_args=False)
                numpyro.sample(f"{name}_counts", counts.to_event(1))

    return rsa_model
