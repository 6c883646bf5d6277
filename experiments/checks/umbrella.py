"""A slow reference posterior that shares no search, sampler or weighing with the engine.

Chains are restrained along a ladder of values of each leading parameter (Torrie and Valleau 1977), move by plain HMC,
and exchange states, within and between ladders. MBAR (Shirts and Chodera 2008) takes the restraints out again.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from scipy.optimize import minimize
from scipy.special import logsumexp

from fitting.inference.programs import COMPILER_OPTIONS

# The first element of each is restrained, on a log scale: lowest value, highest value, rungs.
LADDERS = {"alpha": (3.0, 19.0, 18), "lambda": (0.25, 12.0, 20), "phi": (0.25, 0.9, 10)}
WARMUP_SWEEPS = (100, 100, 200, 200, 400, 500, 500, 500)
EXCHANGES_A_SWEEP = 40
ACCEPTANCE = 0.75
KEPT_STATES = 100_000


class Reference(NamedTuple):
    values: np.ndarray  # [state, population parameter]
    weights: np.ndarray


@jax.enable_x64(True)
def umbrella_posterior(study, sweeps=10_000, steps=16, ladders=LADDERS, seed=0):
    model, data = study.model, study.data
    names = [variable.name for variable in model.variables if variable.name in ladders]
    rungs = [np.linspace(*np.log(ladders[name][:2]), ladders[name][2]) for name in names]
    centres = np.concatenate(rungs)
    widths = np.concatenate([np.full(len(each), 0.6 * (each[1] - each[0])) for each in rungs])
    ladder_of = np.repeat(np.arange(len(names)), list(map(len, rungs)))
    count, dimension = len(centres), model.dimension

    def restraints(position):
        values = model.constrain(position, data)[0]
        leading = jnp.log(jnp.stack([values[name].ravel()[0] for name in names]))
        return ((leading[ladder_of] - centres) / widths) ** 2 / 2

    restrained = jax.value_and_grad(lambda position, rung: model(position, data) - restraints(position)[rung])

    def hmc(inputs):
        start, rung, factor, step_size, momentum, chance = inputs

        def leapfrog(state, size):
            position, momentum, gradient = state
            momentum = momentum + size / 2 * (gradient @ factor)
            position = position + size * (factor @ momentum)
            value, gradient = restrained(position, rung)
            return (position, momentum + size / 2 * (gradient @ factor), gradient), (value, gradient)

        sizes = step_size * (jnp.arange(steps + 1) > 0)  # a first step of no length evaluates the start
        (end, last, _), (values, gradients) = jax.lax.scan(leapfrog, (start, momentum, 0 * start), sizes)
        gain = values[-1] - values[0] + (momentum @ momentum - last @ last) / 2
        acceptance = jnp.nan_to_num(jnp.exp(jnp.minimum(gain, 0)))
        moves = chance < acceptance
        return jnp.where(moves, end, start), jnp.where(moves, gradients[-1], gradients[0]), acceptance

    def exchange(carry, noise):
        holder, energies = carry  # the state that each rung holds, and the restraints [state, rung]
        (one, other), chance = noise
        a, b = holder[one], holder[other]
        swaps = jnp.log(chance) < energies[a, one] + energies[b, other] - energies[a, other] - energies[b, one]
        return (holder.at[one].set(jnp.where(swaps, b, a)).at[other].set(jnp.where(swaps, a, b)), energies), None

    def sweep(carry, noise):
        positions, factors, step_sizes, rate = carry
        momenta, chances, jitters, pairs, exchange_chances = noise
        inputs = (positions, jnp.arange(count), factors, step_sizes * jitters, momenta, chances)
        positions, gradients, acceptance = jax.lax.map(hmc, inputs)
        energies = jax.vmap(restraints)(positions)
        (holder, _), _ = jax.lax.scan(exchange, (jnp.arange(count), energies), (pairs, exchange_chances))
        step_sizes = step_sizes * jnp.exp(rate * (acceptance - ACCEPTANCE))
        return (positions[holder], factors, step_sizes, rate), (positions, gradients, energies)

    run = jax.jit(lambda carry, noise: jax.lax.scan(sweep, carry, noise), compiler_options=COMPILER_OPTIONS["cpu"])
    rng = np.random.default_rng(seed)

    def advance(carry, length):
        parts = []
        for _ in range(length // 100):
            orders = rng.random((100, EXCHANGES_A_SWEEP, count)).argsort(-1)[..., : count // 2 * 2]
            noise = (
                rng.standard_normal((100, count, dimension)),
                rng.random((100, count)),
                rng.uniform(0.2, 1.0, (100, count)),
                orders.reshape(100, EXCHANGES_A_SWEEP, 2, -1),
                rng.random((100, EXCHANGES_A_SWEEP, count // 2)),
            )
            carry, part = run(carry, noise)
            parts.append(jax.device_get(part))
        return carry, [np.concatenate(each) for each in zip(*parts, strict=True)]

    positions, step_sizes = rng.standard_normal((count, dimension)), np.full(count, 0.01)
    factors = np.tile(np.eye(dimension), (count, 1, 1))
    for length in WARMUP_SWEEPS:
        (positions, _, step_sizes, _), (visited, gradients, _) = advance((positions, factors, step_sizes, 0.3), length)
        if length > 100:
            late = slice(length // 4, None)
            factors = np.stack([_factor(visited[late, rung], gradients[late, rung]) for rung in range(count)])
    (_, _, step_sizes, _), _ = advance((positions, factors, step_sizes, 0.1), 300)
    _, (visited, _, energies) = advance((positions, factors, step_sizes, 0.0), sweeps)

    kept = slice(sweeps // 10, None, max(1, sweeps * count // KEPT_STATES))
    values = jax.jit(jax.vmap(lambda position: model.monitored(position, data)))(visited[kept].reshape(-1, dimension))
    weights = _mbar_weights(energies[kept].reshape(-1, count))
    return Reference(np.asarray(values), weights)


def _factor(positions, gradients):
    """A root of the geometric mean of the draws' covariance and the gradients' inverse covariance."""
    ridge = 1e-4 * np.eye(positions.shape[1])
    root = np.linalg.cholesky(np.cov(positions.T) + ridge)
    values, vectors = scipy.linalg.eigh(root.T @ (np.cov(gradients.T) + ridge) @ root)
    return root @ vectors * values**-0.25


def _mbar_weights(energies):
    """Each state's share of the unrestrained posterior, from its restraints [state, rung]."""

    def loss(free):
        logits = free - energies
        mixture = logsumexp(logits, 1, keepdims=True)
        return mixture.mean() - free.mean(), np.exp(logits - mixture).mean(0) - 1 / len(free)

    free = minimize(loss, np.zeros(energies.shape[1]), jac=True, method="BFGS", options={"gtol": 1e-6}).x
    log_weights = -logsumexp(free - energies, 1)
    return np.exp(log_weights - logsumexp(log_weights))
