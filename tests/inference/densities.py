"""Normalised log densities with known answers, and the engine run on one."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

from fitting.inference.gaussian import independent
from fitting.inference.posterior import pooling
from fitting.inference.preparation import prepare_routines, prepare_walks
from fitting.inference.sampling import sample
from fitting.inference.search import search
from fitting.inference.target import Target
from fitting.runtime import make_runner
from fitting.settings import Settings

SPREAD = 3.0


def spread(dimension):
    return independent(np.zeros(dimension), np.full(dimension, SPREAD))


def explore(log_density, data, dimension, seed=0, readings=None, **options):
    """The posterior, and its pooled draws [draw, coordinate]."""
    settings = Settings(**options)
    with make_runner(settings) as runner:
        target = Target.of(runner, log_density, data, dimension, identity=(seed,))
        prepare_walks(target)
        prepare_routines(target, [settings.chains], dimension)
        found = runner.run(search(target, spread(dimension), settings.chains))
        posterior = runner.run(sample(target, found, settings, readings))
    pooled = pooling(posterior.regions, np.random.default_rng(0))([region.values for region in posterior.regions])
    return posterior, pooled.reshape(-1, dimension)


def gaussian(x, data):
    mean, whitener = data
    return norm.logpdf(whitener @ (x - mean)).sum()


def banana(x, width):
    return norm.logpdf(x[0]) + norm.logpdf(x[1], x[0] ** 2, width)


def ridges(x, width):
    """Three thin, curved ridges, on which a Gaussian proposal hardly ever lands."""
    return norm.logpdf(x[:3]).sum() + norm.logpdf(x[3:], jnp.sin(x[:3]) + x[:3] ** 2 / 4, width).sum()


def mixture(x, light_weight):
    """A broad product of Gumbels, and a light Gaussian that is far taller."""
    heavy = (x + 3 - jnp.exp(x + 3)).sum()
    light = norm.logpdf(x, 4.0, 0.3).sum()
    return jnp.logaddexp(jnp.log1p(-light_weight) + heavy, jnp.log(light_weight) + light)


def shoulders(x, data):
    """Three peaks that drain into one region, which must count once."""
    return jnp.log(jnp.exp(norm.logpdf(x[0], jnp.array([-1.3, 1.3, 3.9]))).mean()) + norm.logpdf(x[1:]).sum()


def funnel(x, data):
    return norm.logpdf(x[0], 0, 3) + norm.logpdf(x[1:], 0, jnp.exp(x[0] / 2)).sum()


def needle(x, data):
    """Half the mass is a standard normal, and half a narrow one at `centre`."""
    centre, width = data
    return jnp.logaddexp(norm.logpdf(x).sum(), norm.logpdf(x, centre, width).sum()) - np.log(2)


def shelf(x, data):
    """A tenth of the mass is spread widely about the same centre, so the density has one peak."""
    return jnp.logaddexp(np.log(0.9) + norm.logpdf(x, 0, 0.3).sum(), np.log(0.1) + norm.logpdf(x, 0, 1.5).sum())


def corners(x, data):
    """A mode at each corner of a cube."""
    return (jnp.logaddexp(norm.logpdf(x, -3, 0.2), norm.logpdf(x, 3, 0.2)) - np.log(2)).sum()


def rippled(x, depth):
    """A standard normal under an egg crate of peaks. The ripples average to `I0(depth)` in each coordinate."""
    return (norm.logpdf(x) + depth * jnp.cos(12 * x)).sum()
