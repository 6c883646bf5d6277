"""The named quantities of a study's [derived] table."""

import itertools
from collections.abc import Collection

from fitting.errors import InputError
from fitting.expressions import FUNCTIONS, Expression, UnknownParameterError
from fitting.study.bound import BoundStudy
from fitting.study.derived import Derived

_TAKEN = ("chain", "draw", *FUNCTIONS)


def _reported_dims(study: BoundStudy) -> dict[str, tuple[str, ...]]:
    fitted = {each.name: study.layout.dims[each.name] for each in study.model.variables if not each.is_effect}
    return fitted | Derived.of(study).dims


def element_names(study: BoundStudy) -> list[str]:
    """Of the rows that a summary has before these quantities, in its order."""
    return [
        f"{name}[{', '.join(map(str, labels))}]" if labels else name
        for name, dims in _reported_dims(study).items()
        for labels in itertools.product(*map(study.layout.labels, dims))
    ]


def quantities(study: BoundStudy, required: Collection[str] = ()) -> dict[str, Expression]:
    """Each is a function of `element_names`, followed by the quantities before it.

    One that needs a parameter that this model lacks, as a variant may, is left out unless it is `required`.
    """
    if not study.spec.derived:
        return {}
    dims, names, found = _reported_dims(study), element_names(study), dict[str, Expression]()
    taken = {name.lower() for name in [*dims, *itertools.chain(*dims.values()), *study.layout.parameters, *_TAKEN]}
    for name, text in study.spec.derived.items():
        try:
            if name.lower() in taken or not name.isidentifier():
                raise InputError("choose a name that is one word, and no parameter's or column's.")
            found[name] = Expression.parse(text, [*names, *found])
        except InputError as error:
            if name in required or not isinstance(error, UnknownParameterError):
                raise InputError(f"{study.name}: derived.{name}: {error}") from None
    return found
