"""Another sampler's draws, in place of the engine's. Chains that agree may all miss a mode, so the engine looks too."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from fitting.inference.draws import Draws, Statistics
from fitting.inference.posterior import Posterior, SampledRegion
from fitting.inference.programs import numerics
from fitting.inference.runner import Runner
from fitting.inference.stratum import examine
from fitting.inference.target import Target
from fitting.models.density import Method, Model
from fitting.pipeline import quadrature
from fitting.pipeline.inference import Foreign, Inference
from fitting.pipeline.pointwise import pointwise
from fitting.pipeline.run import pooled_and_derived

_FARTHEST = 36.0  # a value that was rounded to a bound has no finite coordinate


def positions_of(model: Model, samples: Mapping[str, np.ndarray]) -> np.ndarray:
    """[chain, draw, coordinate], from each site's values [chain, draw, ...]."""

    def position(values: Mapping[str, jax.Array]) -> jax.Array:
        return jnp.concatenate(
            [each.coordinates(each.site.unconstrained(values[each.site.name])) for each in model.variables]
        )

    with numerics():
        sites = {each.site.name: np.asarray(samples[each.site.name], float) for each in model.variables}
        return np.nan_to_num(jax.jit(jax.vmap(jax.vmap(position)))(sites), posinf=_FARTHEST, neginf=-_FARTHEST)


async def with_foreign_draws(
    own: Inference, runner: Runner, sampler: str, positions: np.ndarray, statistics: Statistics
) -> Inference:
    study, posterior, (chains, length, dimension) = own.main.study, own.main.posterior, positions.shape
    target = quadrature.with_nodes(Target.of(runner, study.model, study.data, dimension), own.phi_nodes)
    flat = positions.reshape(-1, dimension)
    values = await target.apply(Method(study.model, "monitored"), flat)
    log_density = (await target.states(flat)).log_density.reshape(chains, length)
    draws = Draws.of(positions, np.zeros(positions.shape), log_density, statistics)

    columns = np.dstack([values.reshape(chains, length, -1), log_density, draws.statistics.acceptance])
    diagnostics, sticks = await target.compute(examine, columns, length)
    region = SampledRegion(draws, columns[..., :-2], diagnostics, bool(sticks), np.nan, posterior.evidence)
    mode = posterior.modes[0]._replace(regions=(0,), weight=1.0)
    beyond = sum(
        each.weight * ((each.values < values.min(0)) | (each.values > values.max(0))).mean((0, 1))
        for each in posterior.regions
    )
    return own._replace(
        settings=replace(own.settings, chains=chains, draws=length),
        main=await pooled_and_derived(study, Posterior([region], [mode], posterior.effort), target),
        pointwise=await pointwise(study, target, positions, compact=False),
        foreign=Foreign(sampler, float(np.max(beyond))),
    )
