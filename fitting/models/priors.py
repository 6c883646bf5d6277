"""Priors: a NumPyro distribution's name with numbers. They are parsed, never evaluated."""

import ast
import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpyro.distributions as dist

from fitting.errors import suggestion
from fitting.models.family import Range

BOUNDS: dict[Range, tuple[float, float]] = {
    "positive": (0, np.inf),
    "unit": (0, 1),
    "real": (-np.inf, np.inf),
    "simplex": (0, 1),
}
NAMES = (
    "Beta", "BetaProportion", "Cauchy", "Chi2", "Dirichlet", "Exponential", "Gamma", "Gompertz", "Gumbel",
    "HalfCauchy", "HalfNormal", "InverseGamma", "Kumaraswamy", "Laplace", "LogNormal", "LogUniform", "Logistic",
    "Normal", "Pareto", "SoftLaplace", "StudentT", "TruncatedCauchy", "TruncatedNormal", "Uniform", "Weibull",
)  # fmt: skip


@dataclass(frozen=True)
class Prior:
    name: str
    arguments: tuple[tuple[str, Any], ...]
    bounds: tuple[float, float]

    def __str__(self) -> str:
        if self.name == "LKJCholesky":
            return f"LKJ({dict(self.arguments)['concentration']:g})"
        positional = [key for key, each in _signature(self.name).parameters.items() if each.kind != each.KEYWORD_ONLY]
        in_order = [key for key, _ in self.arguments] == positional[: len(self.arguments)]
        shown = [
            f"{key}=" * ((not in_order and at > 1) or key not in positional[at : at + 1]) + _numbers(value)
            for at, (key, value) in enumerate(self.arguments)
        ]
        return f"{self.name}({', '.join(shown)})"

    def distribution(self) -> dist.Distribution:
        return _construct(self.name, dict(self.arguments), validate=False)


def _numbers(value: Any) -> str:
    values = np.atleast_1d(value)
    return ", ".join(f"{each:g}" for each in (values[:1] if np.ptp(values) == 0 else values))


def _signature(name: str) -> inspect.Signature:
    made = getattr(dist, name)
    signature = inspect.signature(made.__init__ if inspect.isclass(made) else made)
    return signature.replace(
        parameters=[p for p in signature.parameters.values() if p.name not in ("self", "validate_args")]
    )


def _construct(name: str, arguments: dict[str, Any], *, validate: bool) -> dist.Distribution:
    arrays = {key: np.array(value) if isinstance(value, tuple) else value for key, value in arguments.items()}
    return getattr(dist, name)(**arrays, validate_args=validate)


def parse_prior(text: str, range_: Range, size: int = 1) -> Prior:
    """`size` is the length of a simplex. Raises ValueError, with a message for the user."""
    name, positional, keywords = _call(text)
    if (name == "Dirichlet") != (range_ == "simplex"):
        raise ValueError(f"{text}: weights that sum to 1 take a Dirichlet prior, and no other parameter does.")
    if name == "Dirichlet" and len(positional) > 1:
        positional = [positional]
    try:
        arguments = dict(_signature(name).bind(*positional, **keywords).arguments)
    except TypeError as error:
        raise ValueError(f"{text}: {error}. {name} takes {', '.join(_signature(name).parameters)}.") from None
    for key, value in arguments.items():
        if np.shape(value) not in ([(), (size,)] if name == "Dirichlet" else [()]):
            raise ValueError(f"{text}: {key} should be one number" + f", or {size}" * (name == "Dirichlet") + ".")
        arguments[key] = tuple(map(float, np.broadcast_to(value, size))) if name == "Dirichlet" else float(value)
    defaults = {
        key: each.default for key, each in _signature(name).parameters.items() if isinstance(each.default, float)
    }
    complete = defaults | arguments
    low, high = complete.get("low", -np.inf), complete.get("high", np.inf)
    if not low < high:
        raise ValueError(f"{text}: the lower bound, {low:g}, should be below the upper one, {high:g}.")
    try:
        support = _construct(name, arguments, validate=True).support
    except ValueError as error:
        raise ValueError(f"{text}: {error}") from None
    lowest, highest = BOUNDS[range_]
    if range_ == "simplex":
        return Prior(name, tuple(arguments.items()), (lowest, highest))
    low, high = float(getattr(support, "lower_bound", -np.inf)), float(getattr(support, "upper_bound", np.inf))
    if low < lowest or high > highest:
        bounds = f"low={lowest}" + f", high={highest}" * (highest < np.inf)
        raise ValueError(
            f"{text} reaches outside the parameter's range, {lowest} to {highest}. "
            f"Choose a prior within it, such as TruncatedNormal(…, {bounds})."
        )
    return Prior(name, tuple(arguments.items()), (low, high))


def _call(text: str) -> tuple[str, list[Any], dict[str, Any]]:
    try:
        call = ast.parse(text.strip(), mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise SyntaxError
        positional = [np.array(ast.literal_eval(each), float) for each in call.args]
        keywords = {str(each.arg): np.array(ast.literal_eval(each.value), float) for each in call.keywords}
        if not all(np.isfinite(value).all() for value in [*positional, *keywords.values()]):
            raise SyntaxError
    except SyntaxError, ValueError, TypeError, RecursionError, MemoryError, OverflowError:
        raise ValueError(
            f'{text!r} is not a prior. Write a distribution with numbers, such as "LogNormal(1, 1)", '
            "or a number without quotes to fix the parameter."
        ) from None
    names = {name.lower(): name for name in NAMES}
    if call.func.id.lower() not in names:
        raise ValueError(f"unknown distribution {call.func.id!r}. {suggestion(call.func.id, NAMES)}")
    return names[call.func.id.lower()], positional, keywords
