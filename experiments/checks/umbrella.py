"""A slow reference posterior that shares no optimiser, sampler or weighing with the engine.

Plain HMC chains start all over the prior. Others are then held by umbrella restraints (Torrie and Valleau 1977) that
travel along each leading coordinate, and are released. A Gaussian mixture is fitted to everywhere that they came to
rest. Chains that jump between its components, keeping their whitened position, then visit each place in proportion to
its mass, so no mass is ever estimated.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.scipy.special import logsumexp

from fitting.models.density import FINE_PHI_NODES

STEPS, ACCEPTANCE = 16, 0.75  # of HMC
SCOUTS, ROUNDS = 192, 6
WINDOWS = (50, 50, 100, 100)
TRAVEL, UMBRELLA_WIDTH = (0.3, 3.0), 0.05  # in the unconstrained coordinate
PLACES, WORTH_A_PLACE = 24, 30.0  # nats under the best, by a rough score
CHAINS, JUMPS_A_SWEEP = 48, 4
SWEEPS_A_LAUNCH = 50


class Reference(NamedTuple):
    values: np.ndarray  # [draw, chain, population parameter]
    weights: np.ndarray  # [draw, chain], which correct the integral over φ


class Walkers(NamedTuple):
    """Each field has a row for each chain."""

    position: Any
    factor: Any  # a root of its metric
    step_size: Any

    def take(self, rows):
        return Walkers(*(np.asarray(each)[rows] for each in self))


class Mixture(NamedTuple):
    means: Any
    roots: Any  # of the covariances
    inverse_roots: Any
    log_weights: Any
    factors: Any  # for HMC

    def whitened(self, position):
        return (self.inverse_roots * (position - self.means)[:, None]).sum(-1)

    def log_joint(self, position):
        log_volumes = jnp.log(jnp.diagonal(self.roots, axis1=1, axis2=2)).sum(1)
        return self.log_weights - log_volumes - (self.whitened(position) ** 2).sum(1) / 2


def hmc(density, start, factor, step_size, key):
    """The proposal, its log acceptance ratio, and the gradients at both ends."""
    momentum_key, jitter_key = jax.random.split(key)
    momentum = jax.random.normal(momentum_key, start.shape)

    def leapfrog(state, size):
        position, momentum, gradient = state
        momentum = momentum + size / 2 * (gradient @ factor)
        position = position + size * (factor @ momentum)
        value, gradient = jax.value_and_grad(density)(position)
        return (position, momentum + size / 2 * (gradient @ factor), gradient), (value, gradient)

    # A first step of no length evaluates the start.
    sizes = step_size * jax.random.uniform(jitter_key, minval=0.2) * (jnp.arange(STEPS + 1) > 0)
    (end, last, _), (values, gradients) = jax.lax.scan(leapfrog, (start, momentum, 0 * start), sizes)
    gain = values[-1] - values[0] + (momentum @ momentum - last @ last) / 2
    return end, jnp.nan_to_num(gain, nan=-jnp.inf), values[np.array([0, -1])], gradients[np.array([0, -1])]


def accepts(key, gain):
    return jnp.log(jax.random.uniform(key)) < gain


def tuned(step_size, gain, rate):
    return step_size * jnp.exp(rate * (jnp.exp(jnp.minimum(gain, 0)) - ACCEPTANCE))


class Sampler:
    def __init__(self, study, seed):
        self.density = lambda position: study.model(position, study.data)
        self.rng, self.dimension = np.random.default_rng(seed), study.model.dimension
        calibrated = {name for task in study.tasks.values() if task.is_calibration for name in task.reach}
        places = zip(study.model.variables, study.model.places(), strict=True)
        self.leading = np.r_[tuple(place for variable, place in places if variable.name not in calibrated)]
        self._walk, self._jump = jax.jit(self._walk), jax.jit(self._jump)

    def _keys(self, chains):
        return jax.random.split(jax.random.key(self.rng.integers(2**31)), (chains, SWEEPS_A_LAUNCH))

    def _walk(self, walkers, pulled, centres, keys):
        """`pulled` marks each chain's restrained coordinate, if any, and `centres` has its place in each sweep."""

        def chain(inputs):
            walker, pulled, centres, keys = inputs

            def sweep(walker, inputs):
                centre, key = inputs

                def restrained(position):
                    return self.density(position) - (pulled * (position - centre) ** 2).sum() / UMBRELLA_WIDTH**2 / 2

                move_key, accept_key = jax.random.split(key)
                end, gain, values, gradients = hmc(restrained, *walker, move_key)
                moves = accepts(accept_key, gain)
                position = jnp.where(moves, end, walker.position)
                walker = Walkers(position, walker.factor, tuned(walker.step_size, gain, 0.4))
                return walker, (position, gradients[moves * 1], values[moves * 1])

            return jax.lax.scan(sweep, walker, (centres, keys))

        return jax.lax.map(chain, (walkers, pulled, centres, keys))

    def walk(self, walkers, sweeps, coordinates=None, goals=None):
        """The walkers with metrics refitted to the walk, and its positions, gradients and log densities."""
        count, parts = len(walkers.position), []
        pulled, centres = np.zeros((count, self.dimension)), np.zeros((count, sweeps))
        if coordinates is not None:
            pulled[np.arange(count), coordinates] = 1
            starts = walkers.position[np.arange(count), coordinates]
            centres = starts[:, None] + (goals - starts)[:, None] * np.linspace(0, 1.25, sweeps).clip(0, 1)
        for stretch in np.split(centres, sweeps // SWEEPS_A_LAUNCH, 1):
            walkers, part = jax.device_get(self._walk(walkers, pulled, stretch, self._keys(count)))
            parts.append(part)
        return walkers, [np.concatenate(each, 1) for each in zip(*parts, strict=True)]

    def settled(self, walkers, windows):
        for sweeps in windows:
            walkers, (positions, gradients, values) = self.walk(walkers, sweeps)
            late = np.s_[:, sweeps // 4 :]
            factors = np.stack(list(map(_factor, positions[late], gradients[late], walkers.factor, strict=True)))
            walkers = walkers._replace(factor=factors)
        return walkers, positions[late], gradients[late], values[late]

    def places(self):
        """Walkers at the distinct places where chains came to rest."""
        starts = self.rng.normal(0, 1.5, (SCOUTS, self.dimension))
        scouts = Walkers(starts, np.tile(np.eye(self.dimension), (SCOUTS, 1, 1)), np.full(SCOUTS, 0.01))
        known = None
        for _ in range(ROUNDS):
            walkers, positions, _, values = self.settled(scouts, WINDOWS)
            scores = values.mean(1) + np.linalg.slogdet(walkers.factor)[1]
            found = walkers, positions.mean(1), positions.std(1), np.nan_to_num(scores, nan=-np.inf)
            known = found if known is None else jax.tree.map(lambda *each: np.concatenate(each), known, found)
            best = _distinct(*known[1:])
            known = jax.tree.map(lambda field, best=best: field[best], known)
            # The better a place, the more umbrellas set out from it.
            chances = 1 / np.arange(1, len(best) + 1)
            origins = known[0].take(self.rng.choice(len(best), SCOUTS, p=chances / chances.sum()))
            coordinates = np.resize(self.rng.permutation(self.leading), SCOUTS)
            moves = self.rng.choice([-1, 1], SCOUTS) * np.exp(self.rng.uniform(*np.log(TRAVEL), SCOUTS))
            scouts, _ = self.walk(origins, 100, coordinates, origins.position[np.arange(SCOUTS), coordinates] + moves)
        return known[0]

    def _jump(self, positions, mixture, step_sizes, rate, keys):
        """Each state is a position and a component, drawn by its share of the mixture there."""

        def sweep(state, key):
            position, step_sizes = state
            keys = jax.random.split(key, 3 + 2 * JUMPS_A_SWEEP)
            joint = mixture.log_joint(position)
            component = jax.random.categorical(keys[0], joint)
            end, gain, values, gradients = hmc(
                self.density, position, mixture.factors[component], step_sizes[component], keys[1]
            )
            step_sizes = step_sizes.at[component].set(tuned(step_sizes[component], gain, rate))
            there = mixture.log_joint(end)
            moves = accepts(keys[2], gain + jax.nn.log_softmax(there)[component] - jax.nn.log_softmax(joint)[component])
            position, joint = jnp.where(moves, end, position), jnp.where(moves, there, joint)
            whitened = mixture.inverse_roots[component] @ (position - mixture.means[component])

            def jump(state, keys):
                other = jax.random.categorical(keys[0], mixture.log_weights)
                proposed = mixture.means[other] + mixture.roots[other] @ whitened
                ratio = self.density(proposed) - logsumexp(mixture.log_joint(proposed))
                jumps = accepts(keys[1], ratio - state[1])
                return (jnp.where(jumps, proposed, state[0]), jnp.where(jumps, ratio, state[1])), None

            here = position, values[moves * 1] - logsumexp(joint)
            (landed, _), _ = jax.lax.scan(jump, here, keys[3:].reshape(-1, 2))
            return (landed, step_sizes), (position, gradients[moves * 1])

        def chain(step_sizes, inputs):
            (position, step_sizes), visited = jax.lax.scan(sweep, (inputs[0], step_sizes), inputs[1])
            return step_sizes, (position, visited)

        return jax.lax.scan(chain, step_sizes, (positions, keys))

    def jump(self, positions, mixture, step_sizes, sweeps, rate):
        parts = []
        for _ in range(sweeps // SWEEPS_A_LAUNCH):
            step_sizes, (positions, part) = self._jump(positions, mixture, step_sizes, rate, self._keys(len(positions)))
            parts.append(jax.device_get(part))
        return positions, step_sizes, [np.concatenate(each, 1) for each in zip(*parts, strict=True)]


@jax.enable_x64(True)
def umbrella_posterior(study, sweeps=3000, seed=0):
    sampler = Sampler(study, seed)
    places = sampler.places()
    walkers = places.take(np.resize(np.arange(len(places.position)), SCOUTS))
    walkers, positions, gradients, _ = sampler.settled(walkers, (100, 400))
    owners = np.resize(np.arange(len(places.position)), SCOUTS).repeat(positions.shape[1])
    flat = (each.reshape(-1, sampler.dimension) for each in (positions, gradients))
    mixture = _fitted(*flat, owners)

    positions, step_sizes = walkers.position[:CHAINS], np.full(len(mixture.means), 0.2)
    positions, step_sizes, (visited, _) = sampler.jump(positions, mixture, step_sizes, 500, 0.05)
    shares = jax.lax.map(
        lambda each: jax.nn.softmax(mixture.log_joint(each)), visited[:, -200:].reshape(-1, sampler.dimension)
    )
    mixture = mixture._replace(log_weights=np.log(0.7 * shares.mean(0) + 0.3 / len(mixture.means)))
    positions, step_sizes, _ = sampler.jump(positions, mixture, step_sizes, 200, 0.02)
    _, _, (visited, _) = sampler.jump(positions, mixture, step_sizes, sweeps, 0.0)

    model, fine = study.model, study.data.with_phi_nodes(FINE_PHI_NODES)

    def readings(position):
        return model.monitored(position, study.data), model(position, fine) - model(position, study.data)

    kept = visited[:, ::4].swapaxes(0, 1)
    values, errors = jax.device_get(jax.lax.map(readings, kept.reshape(-1, sampler.dimension)))
    weights = np.exp(errors - errors.max())
    return Reference(values.reshape(*kept.shape[:2], -1), (weights / weights.sum()).reshape(kept.shape[:2]))


def _factor(positions, gradients, fallback):
    """A root of the geometric mean of the draws' covariance and the gradients' inverse covariance."""
    widths, steepness = positions.std(0), gradients.std(0)
    if not ((widths > 1e-9) & (steepness > 0) & np.isfinite(steepness)).all():
        return fallback
    scale, ridge = np.sqrt(widths / steepness), 2 / len(positions) * np.eye(positions.shape[1])
    root = np.linalg.cholesky(np.cov((positions / scale).T) + ridge)
    values, vectors = scipy.linalg.eigh(root.T @ (np.cov((gradients * scale).T) + ridge) @ root)
    return scale[:, None] * (root @ vectors * values**-0.25)


def _distinct(means, sds, scores):
    """The best chain at each place, best first."""
    kept = []
    for at in np.argsort(-scores):
        apart = all((np.abs(means[at] - means[other]) > 1.5 * (sds[at] + sds[other])).any() for other in kept)
        if apart and scores[at] > scores.max() - WORTH_A_PLACE and len(kept) < PLACES:
            kept.append(at)
    return np.array(kept)


def _fitted(positions, gradients, owners):
    """By hard expectation-maximisation, with equal weights, since the draws say nothing yet of mass."""
    for _ in range(4):
        groups = [rows for owner in np.unique(owners) if (rows := owners == owner).sum() > 10 * positions.shape[1]]
        roots = np.stack([np.linalg.cholesky(np.cov(positions[rows].T)) for rows in groups])
        factors = np.stack([_factor(positions[rows], gradients[rows], None) for rows in groups])
        means = np.stack([positions[rows].mean(0) for rows in groups])
        mixture = Mixture(means, roots, np.linalg.inv(roots), np.full(len(groups), -np.log(len(groups))), factors)
        owners = np.asarray(jax.lax.map(mixture.log_joint, positions)).argmax(1)
    return jax.tree.map(jnp.asarray, mixture)
