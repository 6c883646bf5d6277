"""The metric of a hierarchical posterior, whose precision has the shape of an arrow.

Given the population's coordinates, people are independent. So each has a small Gaussian of their own, whose mean moves
with the population, and whose width follows their sd as it would if their likelihood were Gaussian. That is non-centred
for a person with few trials and centred for one with many (Papaspiliopoulos, Roberts and Sköld 2007).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fitting.inference.arrays import namespace, normal_draws
from fitting.inference.gaussian import Gaussian, fisher_factor
from fitting.inference.metric import Metric
from fitting.inference.stages import ValueAndGradient

RANK = 24  # directions of the population that move the people. Further ones are mostly noise
_DRAWS_A_REGRESSOR = 4  # with fewer, a regression fits the noise


class Block(NamedTuple):
    """Coordinates [effect, unit] with standard normal priors, which the model multiplies by an sd for each effect."""

    units: int
    log_sds: tuple[int, ...]  # the coordinate of each effect's


class _Given(NamedTuple):
    """A block's distribution given the earlier coordinates. Each is [..., effect, unit]."""

    width: Any
    pull: Any  # how much of the mean is felt. It vanishes with the sd
    mean: Any


class Conditional(NamedTuple):
    """A block is width · (mean + factorᵀ · noise), for standard normal noise. The methods take NumPy or JAX arrays."""

    selector: Any  # [effect, earlier coordinate], 1 at its log sd
    origin: Any  # of the earlier coordinates
    information: Any  # [effect, unit]: the likelihood's precision over the prior's, at the origin
    intercept: Any
    directions: Any  # [earlier coordinate, RANK]
    loadings: Any  # [RANK, effect × unit]
    factor: Any  # [effect, effect, unit]
    inverse: Any

    @classmethod
    def standard(cls, block: Block, earlier: int) -> Conditional:
        shape, rank = (len(block.log_sds), block.units), min(RANK, earlier)
        selector = (np.array(block.log_sds)[:, None] == np.arange(earlier)) * 1.0
        identity = np.repeat(np.eye(shape[0])[..., None], block.units, -1)
        slopes = np.zeros((earlier, rank)), np.zeros((rank, shape[0] * shape[1]))
        return cls(selector, np.zeros(earlier), np.zeros(shape), np.zeros(shape), *slopes, identity, identity)

    def split(self, points: Any) -> tuple[Any, Any]:
        """The earlier coordinates, and the block."""
        earlier = len(self.origin)
        block = points[..., earlier : earlier + self.intercept.size]
        return points[..., :earlier], block.reshape(*points.shape[:-1], *self.intercept.shape)

    def given(self, earlier: Any) -> _Given:
        away = earlier - self.origin
        growth = namespace(earlier).exp(away @ self.selector.T)[..., None]
        width = (1 + self.information * growth**2) ** -0.5
        moved = (away @ self.directions @ self.loadings).reshape(width.shape)
        return _Given(width, growth * width, growth * width * (self.intercept + moved))

    def effects(self, given: _Given, noise: Any) -> Any:
        return given.width * (given.mean + _times(self.factor.swapaxes(0, 1), noise))

    def noise(self, given: _Given, effects: Any) -> Any:
        return _times(self.inverse.swapaxes(0, 1), effects / given.width - given.mean)

    def through_effects(self, given: _Given, effects: Any, gradient: Any) -> Any:
        """What the earlier coordinates' gradient gains by moving the block, with the log Jacobian's."""
        width, pull, mean = given
        by_sd = (width**2 - 1) * (gradient * effects + 1) + gradient * width**3 * mean
        return by_sd.sum(-1) @ self.selector + _flat(gradient * width * pull) @ self.loadings.T @ self.directions.T

    def refitted(self, earlier: np.ndarray, effects: np.ndarray, gradients: np.ndarray) -> Conditional:
        """To draws. Gradients correct each draw to its conditional mean, with no noise where the block is Gaussian."""
        origin = earlier.mean(0)
        scores, to_scores = _components(earlier - origin)

        def factor_of(effects: np.ndarray, gradients: np.ndarray) -> np.ndarray:
            residuals = (_unexplained(each, scores).transpose(2, 1, 0).copy() for each in (effects, gradients))
            return fisher_factor(*(each @ each.swapaxes(1, 2) / len(earlier) for each in residuals))[0]

        variances = (factor_of(effects, gradients) ** 2).sum(1).T
        new = self._replace(origin=origin, information=np.maximum(1 / variances - 1, 0))
        width, pull, _ = new.given(earlier)
        effects, gradients = effects / width, gradients * width
        by_unit = factor_of(effects, gradients)
        factor, inverse = (each.transpose(1, 2, 0).copy() for each in (by_unit, np.linalg.inv(by_unit)))

        means = effects + _times(factor.swapaxes(0, 1), _times(factor, gradients))
        intercept = (pull * means).sum(0) / (pull**2).sum(0)
        moved = _times(inverse.swapaxes(0, 1), means - pull * intercept)
        directions, loadings = _clear_slopes(scores, _flat(moved), len(self.loadings))
        loadings = _times(factor.swapaxes(0, 1), loadings.reshape(-1, *intercept.shape)) / pull.mean(0)
        return new._replace(
            intercept=intercept,
            directions=to_scores @ directions,
            loadings=_flat(loadings),
            factor=factor,
            inverse=inverse,
        )


class ArrowMetric(NamedTuple):
    """It has the methods of a `Metric`. Each block is conditional on all the coordinates before it."""

    population: Metric
    blocks: tuple[Conditional, ...]

    @classmethod
    def standard(cls, population: Metric, blocks: Sequence[Block]) -> ArrowMetric:
        starts = np.cumsum([len(population.centre), *(each.units * len(each.log_sds) for each in blocks)])
        return cls(population, tuple(map(Conditional.standard, blocks, starts, strict=False)))

    @property
    def width(self) -> Any:
        return self.population.width

    def linearised(self) -> Gaussian:
        return self.population.linearised()

    def straightened(self) -> ArrowMetric:
        return self._replace(population=self.population.straightened())

    def fit(self, positions: Any, gradients: Any, count: Any, widenings: Sequence[float]) -> list[ArrowMetric]:
        blocks: list[Conditional] = []
        for block in reversed(self.blocks):
            (positions, effects), (gradients, own) = block.split(positions), block.split(gradients)
            blocks.insert(0, new := block.refitted(positions, effects, own))
            gradients = gradients + new.through_effects(new.given(positions), effects, own)
        return [ArrowMetric(each, tuple(blocks)) for each in Metric.fit(positions, gradients, count, widenings)]

    def density(self, of_position: ValueAndGradient) -> ValueAndGradient:
        def of_whitened(whitened: Any) -> tuple[Any, Any]:
            unbent = self.population.gaussian.unwhiten(whitened[: len(self.width)])
            population, log_jacobian = self.population.bent(unbent)
            position, givens = self._with_effects(population, whitened)
            value, gradient = of_position(position)
            gradient, of_noise = self._pulled_back(position, gradient, givens)
            gradient = self.population.gaussian.whiten_gradient(self.population.pull_back(unbent, gradient))
            return value + log_jacobian + _log_widths(givens), _joined(gradient, of_noise)

        return of_whitened

    def whiten(self, position: Any, gradient: Any, log_density: Any) -> tuple[Any, Any, Any]:
        givens, noise = self._noise(position)
        gradient, of_noise = self._pulled_back(position, gradient, givens)
        whitened, gradient, log_density = self.population.whiten(
            position[..., : len(self.width)], gradient, log_density
        )
        return _joined(whitened, noise), _joined(gradient, of_noise), log_density + _log_widths(givens)

    def unwhiten(self, whitened: Any, gradient: Any, log_density: Any) -> tuple[Any, Any, Any]:
        size, numpy = len(self.width), namespace(whitened)
        population, leading, log_density = self.population.unwhiten(whitened[:size], gradient[:size], log_density)
        position, givens = self._with_effects(population, whitened)
        own = [
            _times(block.inverse, block.split(gradient)[1]) / given.width
            for block, given in zip(self.blocks, givens, strict=True)
        ]
        gradient = _joined(leading, own)
        for block, given, each in zip(self.blocks, givens, own, strict=True):
            gained = block.through_effects(given, block.split(position)[1], each)
            gradient = gradient - numpy.pad(gained, (0, len(gradient) - len(gained)))
        return position, gradient, log_density - _log_widths(givens)

    def draw(self, key: Any, count: int) -> tuple[Any, Any]:
        population, log_density = self.population.draw(key, count)
        noise = normal_draws(key + 1, (count, len(self.blocks[-1].origin) + self.blocks[-1].intercept.size))
        positions, givens = self._with_effects(population, noise)
        return positions, log_density + self._log_conditional(givens, [each.split(noise)[1] for each in self.blocks])

    def log_density(self, positions: Any) -> Any:
        population = self.population.log_density(positions[..., : len(self.width)])
        return population + self._log_conditional(*self._noise(positions))

    def _with_effects(self, position: Any, whitened: Any) -> tuple[Any, list[_Given]]:
        givens = []
        for block in self.blocks:
            givens.append(block.given(position))
            position = _joined(position, [block.effects(givens[-1], block.split(whitened)[1])])
        return position, givens

    def _noise(self, position: Any) -> tuple[list[_Given], list[Any]]:
        givens, noise = [], []
        for block in self.blocks:
            earlier, effects = block.split(position)
            givens.append(block.given(earlier))
            noise.append(block.noise(givens[-1], effects))
        return givens, noise

    def _pulled_back(self, position: Any, gradient: Any, givens: list[_Given]) -> tuple[Any, list[Any]]:
        """The gradient for the population's coordinates, and for each block's noise."""
        of_noise: list[Any] = []
        for block, given in zip(self.blocks[::-1], givens[::-1], strict=True):
            gradient, own = block.split(gradient)
            gradient = gradient + block.through_effects(given, block.split(position)[1], own)
            of_noise.insert(0, _times(block.factor, own * given.width))
        return gradient, of_noise

    def _log_conditional(self, givens: list[_Given], noise: list[np.ndarray]) -> np.ndarray:
        total = -_log_widths(givens)
        for block, each in zip(self.blocks, noise, strict=True):
            log_volume = np.linalg.slogdet(block.factor.transpose(2, 0, 1))[1].sum()
            total -= (_flat(each) ** 2).sum(-1) / 2 + log_volume + block.intercept.size * np.log(2 * np.pi) / 2
        return total


type AnyMetric = Metric | ArrowMetric


def _times(matrices: Any, vectors: Any) -> Any:
    """For each unit, [row, column, unit] by [..., column, unit]. XLA is slow at so many small products."""
    if namespace(vectors) is np:
        return np.einsum("rcu,...cu->...ru", matrices, vectors)
    return sum(matrices[:, column] * vectors[column : column + 1] for column in range(len(vectors)))


def _flat(block: Any) -> Any:
    return block.reshape(*block.shape[:-2], -1)


def _joined(earlier: Any, blocks: Sequence[Any]) -> Any:
    return namespace(earlier).concatenate([earlier, *map(_flat, blocks)], axis=-1)


def _log_widths(givens: list[_Given]) -> Any:
    return sum(_flat(namespace(each.width).log(each.width)).sum(-1) for each in givens)


def _components(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As many principal components as the draws can bear: their orthonormal scores, and the matrix that gives them."""
    sds = centred.std(0) + 1e-12
    scores, sizes, axes = np.linalg.svd(centred / sds, full_matrices=False)
    kept = max(1, min(len(centred) // _DRAWS_A_REGRESSOR, (sizes > 1e-6 * sizes[0]).sum()))
    return scores[:, :kept], axes[:kept].T / sizes[:kept] / sds[:, None]


def _unexplained(values: np.ndarray, scores: np.ndarray) -> np.ndarray:
    centred = _flat(values - values.mean(0))
    return (centred - scores @ (scores.T @ centred)).reshape(values.shape)


def _clear_slopes(scores: np.ndarray, values: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Two factors of the regression's slopes. Each singular value shrinks by the share of it that noise would give."""
    slopes = scores.T @ values
    noise = ((values**2).sum() - (slopes**2).sum()) / (len(values) - len(slopes))
    directions, sizes, loadings = np.linalg.svd(slopes, full_matrices=False)
    directions, loadings = (
        directions[:, :rank],
        (np.maximum(sizes - noise / (sizes + 1e-12), 0)[:, None] * loadings)[:rank],
    )
    padding = rank - len(loadings)
    return np.pad(directions, ((0, 0), (0, padding))), np.pad(loadings, ((0, padding), (0, 0)))
