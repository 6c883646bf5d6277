"""Response types: how a prediction becomes a distribution over what a person does.

Each log likelihood is `statistics(response) · terms(distribution)`. Statistics add up over trials,
so the cost of a fit does not grow with them. Responses are rows of numbers, [trial, column].
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr
from scipy import special

import rsa_jax
from fitting.models.family import Parameter

MAX_POINTS = 1000


@dataclass(frozen=True)
class Response(ABC):
    """`size` is the number of options, of ratings or of points, where that applies."""

    size: int = 0
    over_options: ClassVar[bool] = False  # whether a response concerns all of an agent's options at once
    measure: ClassVar[str] = "proportion"

    def parameters(self) -> dict[str, tuple[str, Parameter]]:
        """By argument of `distribution`: the name in the study, and the declaration."""
        return {}

    @abstractmethod
    def distribution(self, prediction: Array, **parameters: Array) -> Array:
        """From options' log probabilities if `over_options`; else from numbers in [0, 1], adding a last axis."""

    @abstractmethod
    def terms(self, distribution: Array, wanted: Any = None) -> Array: ...

    @abstractmethod
    def statistics(self, responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The few that each trial has: their places among the terms, and their values [trial, statistic]."""

    @abstractmethod
    def width(self, parts: int) -> int:
        """The number of terms, where a response has `parts` columns."""

    def wanted(self, responses: np.ndarray, rows: np.ndarray, length: int) -> np.ndarray | None:
        """For `terms`, where some are costly: those that these trials need. The rest may be left at 0."""
        return None

    def summed(self, responses: np.ndarray, counts: np.ndarray, rows: np.ndarray, length: int) -> np.ndarray:
        """The statistics of all the trials in each of `length` rows."""
        (places, values), totals = self.statistics(responses), np.zeros((length, self.width(responses.shape[1])))
        np.add.at(totals, (rows[:, None], places), counts[:, None] * values)
        return totals

    def log_likelihoods(self, terms: np.ndarray, rows: np.ndarray, responses: np.ndarray) -> np.ndarray:
        """Of each trial [..., trial], from `terms` [..., row, term]."""
        total = np.zeros((*terms.shape[:-2], len(rows)))
        for places, values in zip(*(each.T for each in self.statistics(responses)), strict=True):
            total += np.where(values != 0, terms[..., rows, places], 0) * values
        return total

    @abstractmethod
    def simulate(self, distribution: np.ndarray, rng: np.random.Generator, totals: np.ndarray) -> np.ndarray:
        """A response from each row. `totals` are the sums of the real ones: the points that there were to share."""

    @abstractmethod
    def observed(self, responses: np.ndarray) -> np.ndarray:
        """What is averaged over trials, to plot against `expected`."""

    @abstractmethod
    def expected(self, distribution: np.ndarray) -> np.ndarray: ...


class Categorical(Response):
    """The distribution is log probabilities, and a response is a position among them."""

    def terms(self, distribution: Array, wanted: Any = None) -> Array:
        return distribution

    def statistics(self, responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return responses.astype(int), np.ones(responses.shape)

    def width(self, parts: int) -> int:
        return self.size

    def simulate(self, distribution: np.ndarray, rng: np.random.Generator, totals: np.ndarray) -> np.ndarray:
        return (distribution + rng.gumbel(size=distribution.shape)).argmax(-1, keepdims=True) * 1.0

    def observed(self, responses: np.ndarray) -> np.ndarray:
        return responses / (self.size - 1)

    def expected(self, distribution: np.ndarray) -> np.ndarray:
        return np.exp(distribution) @ np.linspace(0, 1, self.size)[:, None]


class Choice(Categorical):
    over_options = True

    def distribution(self, prediction: Array, **parameters: Array) -> Array:
        return prediction

    def observed(self, responses: np.ndarray) -> np.ndarray:
        return (responses == np.arange(self.size)) * 1.0

    def expected(self, distribution: np.ndarray) -> np.ndarray:
        return np.exp(distribution)


class YesNo(Categorical):
    measure = "proportion of yes"

    def distribution(self, prediction: Array, **parameters: Array) -> Array:
        return rsa_jax.log(jnp.stack([jnp.maximum(1 - prediction, 0), prediction], -1))


class Rating(Categorical):
    """The prediction plus logistic noise falls into one of `size` bands that divide [0, 1]; the outer two are open."""

    measure = "mean rating, from 0 to 1"

    def parameters(self) -> dict[str, tuple[str, Parameter]]:
        return {
            "noise": ("rating_noise", Parameter("LogNormal(-2, 1)")),
            "widths": ("rating_widths", Parameter("Dirichlet(2)", "simplex", ("rating",))),
        }

    def distribution(self, prediction: Array, **parameters: Array) -> Array:
        noise, widths = parameters["noise"], parameters["widths"]
        shape, flat = prediction.shape, prediction.reshape(-1, 1)
        cuts = (jnp.cumsum(widths)[None, :-1] - flat) / noise
        # σ(b) − σ(a) = σ(b) σ(−a) (1 − e^(a−b)), which keeps its digits in the tails.
        below_top = jnp.pad(jax.nn.log_sigmoid(cuts), ((0, 0), (0, 1)))
        above_bottom = jnp.pad(jax.nn.log_sigmoid(-cuts), ((0, 0), (1, 0)))
        between = jnp.pad(rsa_jax.log(-jnp.expm1(-widths[1:-1] / noise)), 1)
        return (below_top + above_bottom + between[None]).reshape(*shape, self.size)


class Slider(Response):
    """The prediction plus normal noise, censored: what would fall past an end of the slider lands on it."""

    measure = "mean slider value, from 0 to 1"

    def parameters(self) -> dict[str, tuple[str, Parameter]]:
        return {"noise": ("slider_noise", Parameter("LogNormal(-1.5, 1)"))}

    def distribution(self, prediction: Array, **parameters: Array) -> Array:
        return jnp.stack(jnp.broadcast_arrays(prediction, parameters["noise"]), -1)

    def terms(self, distribution: Array, wanted: Any = None) -> Array:
        mean, sd = distribution[..., 0], distribution[..., 1]
        beyond = jnp.stack([-mean / sd, (mean - 1) / sd], -1)
        if wanted is None:
            ends = log_ndtr(beyond)
        else:
            flat = beyond.reshape(*beyond.shape[:-2], -1)
            tails = log_ndtr(flat.at[..., wanted].get(unique_indices=True))
            ends = jnp.zeros_like(flat).at[..., wanted].set(tails, unique_indices=True).reshape(beyond.shape)
        constant = -((mean / sd) ** 2) / 2 - jnp.log(sd) - np.log(2 * np.pi) / 2
        return jnp.concatenate([ends, jnp.stack([constant, mean / sd**2, -0.5 / sd**2], -1)], -1)

    def statistics(self, responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inside = (responses > 0) & (responses < 1)
        values = np.hstack([responses == 0, responses == 1, inside, inside * responses, inside * responses**2])
        return np.broadcast_to(np.arange(5), values.shape), values

    def width(self, parts: int) -> int:
        return 5

    def wanted(self, responses: np.ndarray, rows: np.ndarray, length: int) -> np.ndarray:
        """The ends that trials lie on, and enough others for a power of two, so that like data sets share a shape."""
        trial, end = np.nonzero(responses == [0, 1])
        censored = np.isin(np.arange(2 * length), 2 * rows[trial] + end)
        return np.sort(np.argsort(~censored, kind="stable")[: 2 ** int(censored.sum()).bit_length()])

    def simulate(self, distribution: np.ndarray, rng: np.random.Generator, totals: np.ndarray) -> np.ndarray:
        return rng.normal(distribution[..., :1], distribution[..., 1:]).clip(0, 1)

    def observed(self, responses: np.ndarray) -> np.ndarray:
        return responses

    def expected(self, distribution: np.ndarray) -> np.ndarray:
        def excess(over: float) -> np.ndarray:
            z = (distribution[..., :1] - over) / distribution[..., 1:]
            return distribution[..., 1:] * (z * special.ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))

        return excess(0) - excess(1)


class Points(Response):
    """Whole points shared among the options: Dirichlet-multinomial around the prediction."""

    over_options = True
    measure = "share of points"

    def parameters(self) -> dict[str, tuple[str, Parameter]]:
        return {"concentration": ("concentration", Parameter("LogNormal(2, 1.5)"))}

    def distribution(self, prediction: Array, **parameters: Array) -> Array:
        return prediction + jnp.log(parameters["concentration"])

    def terms(self, distribution: Array, wanted: Any = None) -> Array:
        # Γ(a + n) / Γ(a) is the product of (a + j) for j < n.
        both = jnp.concatenate([distribution, rsa_jax.logsumexp(distribution)[..., None]], -1)[..., None]
        both = both.reshape(-1, *both.shape[-2:])
        logs = jnp.concatenate([both, jnp.log(jnp.exp(both) + jnp.arange(1, self.size)[None, None])], -1)
        signed = logs.at[:, -1].set(-rsa_jax.logspace.or_zero(logs[:, -1])).reshape(len(logs), -1)
        return jnp.pad(signed, ((0, 0), (0, 1)), constant_values=1.0).reshape(*distribution.shape[:-1], -1)

    def statistics(self, responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """n points use an option's first n terms. Only the last is listed, so that a trial's size is not n."""
        totals = responses.sum(1, keepdims=True)
        points = np.hstack([responses, totals]).astype(int)
        last = np.arange(points.shape[1]) * self.size + np.maximum(points - 1, 0)
        orderings = special.gammaln(totals + 1) - special.gammaln(responses + 1).sum(1, keepdims=True)
        places = np.column_stack([last, np.full(len(last), points.shape[1] * self.size)])
        return places, np.hstack([points > 0, orderings])

    def width(self, parts: int) -> int:
        return (parts + 1) * self.size + 1

    def summed(self, responses: np.ndarray, counts: np.ndarray, rows: np.ndarray, length: int) -> np.ndarray:
        return self._accumulated(super().summed(responses, counts, rows, length), direction=-1)

    def log_likelihoods(self, terms: np.ndarray, rows: np.ndarray, responses: np.ndarray) -> np.ndarray:
        return super().log_likelihoods(self._accumulated(terms, direction=1), rows, responses)

    def _accumulated(self, values: np.ndarray, direction: int) -> np.ndarray:
        """Within each option's terms."""
        by_option = values[..., :-1].reshape(*values.shape[:-1], -1, self.size)
        sums = by_option[..., ::direction].cumsum(-1)[..., ::direction]
        return np.concatenate([sums.reshape(*values.shape[:-1], -1), values[..., -1:]], -1)

    def simulate(self, distribution: np.ndarray, rng: np.random.Generator, totals: np.ndarray) -> np.ndarray:
        shape = np.exp(distribution.astype(float))
        with np.errstate(divide="ignore", over="ignore"):  # Gamma(a) = Gamma(a + 1) U^(1/a) does not underflow in logs
            logs = np.log(rng.gamma(shape + 1)) + np.log(rng.random(shape.shape)) / shape
        return rng.multinomial(totals.astype(int), special.softmax(logs, -1)) * 1.0

    def observed(self, responses: np.ndarray) -> np.ndarray:
        return responses / responses.sum(1, keepdims=True)

    def expected(self, distribution: np.ndarray) -> np.ndarray:
        return special.softmax(distribution, -1)


RESPONSES: dict[str, type[Response]] = {
    "choice": Choice,
    "yes_no": YesNo,
    "rating": Rating,
    "slider": Slider,
    "points": Points,
}
LAPSE = Parameter("Beta(1, 9)", "unit")


@dataclass(frozen=True)
class Respond:
    """The step from an agent's table to the response's distribution."""

    response: Response
    degree: bool

    def __call__(
        self, table: Array, lapse: Any = None, slots: Any = None, positions: Any = None, **others: Any
    ) -> Array:
        """`slots` marks a display's options. `positions` places the options on [0, 1], to respond with their mean."""
        if lapse is not None and self.degree:
            table = (1 - lapse) * table + lapse / 2
        elif lapse is not None:
            shown = jnp.ones(table.shape[-1]) if slots is None else (slots >= 0) * 1.0
            guess = jnp.broadcast_to(rsa_jax.log(lapse * shown / shown.sum()), table.shape)
            table = rsa_jax.logsumexp(jnp.stack([table + rsa_jax.log(1 - lapse), guess]), 0)
        if not (self.degree or self.response.over_options):
            table = jnp.exp(table) if positions is None else rsa_jax.expectation(table, positions)
        return self.response.distribution(table, **others)
