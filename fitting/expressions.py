"""Arithmetic on parameters, such as `alpha * (1 - phi[social])`. It is parsed, and never run as code."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from fitting.errors import InputError, suggestion
from fitting.tables import find_label

MAX_LENGTH = 2000
FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "logistic": special.expit,
    "logit": special.logit,
    "sqrt": np.sqrt,
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_SIGNS = str.maketrans({"^": "**", "−": "-", "×": "*"})
_NUMBERS_AND_SIGNS = re.compile(r"([0-9.]+[eE][-+]?[0-9]|[-+*/^()<>=−×0-9.\s])+")
_WORD = re.compile(r"\w+")
_FORMS = f"Use parameters, numbers, + - * / ^ < > and {', '.join(FUNCTIONS)}."


class UnknownParameterError(InputError):
    """The expression may be sound, in a model that has the parameter."""


@dataclass(frozen=True)
class Expression:
    """In its `tree`, `x3` stands for the fourth of the names that it was parsed with."""

    tree: ast.expr

    @classmethod
    def parse(cls, text: str, names: Sequence[str]) -> Expression:
        """`names` are of single numbers, such as `omega[social, informational]`."""
        if len(text) > MAX_LENGTH:
            raise InputError(f"an expression may have up to {MAX_LENGTH:,} characters.")
        try:
            expression = cls(ast.parse(" ".join(_tokens(text, names)).strip(), mode="eval").body)
            expression(np.ones(len(names)))
        except SyntaxError, RecursionError, MemoryError, OverflowError:
            raise InputError(f"{text!r} is not arithmetic. {_FORMS}") from None
        return expression

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """For values [..., name]. A comparison is 1 or 0."""
        with np.errstate(all="ignore"):
            return _value(self.tree, values) + np.zeros(values.shape[:-1])


def _tokens(text: str, names: Sequence[str]) -> Iterator[str]:
    """Python's, but with placeholders for parameters, whose labels may hold anything."""
    longest_first = sorted({name.partition("[")[0] for name in names}, key=len, reverse=True)
    parameter = re.compile(rf"({'|'.join(map(re.escape, longest_first))})(?!\w)", re.IGNORECASE)
    at = 0
    while at < len(text):
        if signs := _NUMBERS_AND_SIGNS.match(text, at):
            yield re.sub(r"\s", " ", signs[0].translate(_SIGNS))
            at = signs.end()
        elif not (word := parameter.match(text, at) or _WORD.match(text, at)):
            raise SyntaxError
        elif text[word.end() :].lstrip().startswith("("):
            yield word[0] if word[0] in FUNCTIONS else "?"
            at = word.end()
        else:
            position, at = _element(text, word, names)
            yield f"x{position}"


def _element(text: str, word: re.Match[str], names: Sequence[str]) -> tuple[int, int]:
    """Its position among `names`, and where it ends in `text`."""
    ends = [word.end()]
    if text[word.end() :].lstrip().startswith("["):
        ends = [at + 1 for at in range(word.end(), len(text)) if text[at] == "]"] or [len(text)]
    for end in ends:
        written = word[0] + text[word.end() : end].strip()
        tidied = re.sub(r"\s*,\s*", ", ", re.sub(r"(?<=\[)\s+|\s+(?=\]$)", "", written))
        for spelling in (written, tidied):
            if (position := find_label(spelling, names)) >= 0:
                return position, end
    unknown = text[word.start() : ends[0]]
    raise UnknownParameterError(f"no parameter {unknown!r}. {suggestion(unknown, names)}")


def _value(node: ast.expr, values: np.ndarray) -> Any:
    match node:
        case ast.Constant(int() | float() as number):
            return np.float64(number)
        case ast.Name(placeholder) if placeholder not in FUNCTIONS:
            return values[..., int(placeholder[1:])].astype(float)
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(operand, values))
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](_value(left, values), _value(right, values)) * 1.0
        case ast.Call(ast.Name(function), [argument], []) if function in FUNCTIONS:
            return FUNCTIONS[function](_value(argument, values))
    raise SyntaxError
