"""Quantities that follow from the parameters: asked for afterwards, or named in the study."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fitting
from fitting import InputError
from fitting.expressions import Expression

NAMES = ["alpha", "alpha2", "lambda", "omega[a b, x]", "phi[1-2]", "phi[f(x)]]", "slope_to/whom"]
VALUES = np.random.default_rng(0).uniform(0.2, 0.9, (5, len(NAMES)))
DERIVED = {"gap": "phi[stranger] - phi[friend]", "scaled": "alpha * gap", "pull": "alpha * lambda"}


def combined(parts):
    signs = {"+": np.add, "-": np.subtract, "*": np.multiply}
    return st.tuples(parts, st.sampled_from(list(signs)), parts).map(
        lambda each: (f"({each[0][0]}){each[1]} ({each[2][0]})", signs[each[1]](each[0][1], each[2][1]))
    )


LEAVES = st.sampled_from([*zip(NAMES, VALUES.T, strict=True), ("2", 2.0), (".5e-1", 0.05)])


@given(st.recursive(LEAVES, combined, max_leaves=8))
def test_any_nesting_gives_its_arithmetic(case):
    text, expected = case
    assert Expression.parse(text, NAMES)(VALUES) == pytest.approx(expected + np.zeros(5))


def test_precedence_functions_comparisons_and_loose_spelling():
    alpha, _, lambda_, omega = VALUES.T[:4]
    found = Expression.parse(" 1 − log(Alpha) / lambda^2 * (omega [ a b,x ] > 0.5)", NAMES)(VALUES)
    assert found == pytest.approx(1 - np.log(alpha) / lambda_**2 * (omega > 0.5))


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "alpha.real",
        "alpha if 1 else 2",
        "",
        "alpha +",
        "exp",
        "exp(1, 2)",
        "x0",
        "(" * 900,
        "9" * 999,
    ],
)
def test_anything_else_is_refused(text):
    with pytest.raises(InputError):
        Expression.parse(text, NAMES)


def test_a_contrast_of_one_expression(feedback_fit):
    posterior = feedback_fit.tree["posterior"]
    draws = (posterior["alpha"] * (1 - posterior["phi"].sel(addressee="friend"))).values
    row = fitting.contrast(feedback_fit, "alpha * (1 - phi[friend])").iloc[0]
    assert [row["mean"], row["lower"]] == pytest.approx([draws.mean(), np.quantile(draws, 0.025)])
    with pytest.raises(InputError, match=r"Did you mean 'phi\[friend\]'"):
        fitting.contrast(feedback_fit, "2 * phi[fiend]")
    with pytest.raises(InputError, match="undefined or infinite in 100"):
        fitting.contrast(feedback_fit, "log(-alpha)")


def test_named_quantities_are_stored_summarised_and_reported(feedback, tmp_path):
    study = feedback.variant(derived=DERIVED)
    fitting.fit(study, progress=False).save(tmp_path / "fit")
    fit = fitting.Fit.load(tmp_path / "fit")
    rows = fit.summary.set_index("parameter")
    assert rows.loc["scaled", "upper"] == pytest.approx(
        fitting.contrast(fit, "alpha * (phi[stranger] - phi[friend])")["upper"][0]
    )
    assert rows.loc["gap", "ess_bulk"] > 500 and "gap" in fit.tree["prior"] and "scaled" in str(fit)
    assert "<td>scaled</td>" in (tmp_path / "fit/report.html").read_text(encoding="utf-8")
    assert "gap = phi[stranger]" in str(study) and fit.study.spec.derived == DERIVED
    assert fitting.fit(study.variant(parameters={"phi": {}}), draws=20, progress=False).derived == {
        "pull": DERIVED["pull"]
    }


def test_a_mistaken_quantity_names_its_key(feedback):
    for derived, message in [
        ({"gap": "phi[foe]"}, r"derived.gap: no parameter 'phi\[foe\]'"),
        ({"alpha": "1"}, "derived.alpha"),
    ]:
        with pytest.raises(InputError, match=message):
            feedback.variant(derived=derived)


def test_power_tests_each_named_quantity(feedback):
    study = feedback.variant(derived={"gap": DERIVED["gap"], "nothing": "lambda - 1.25"})
    truth = {"alpha": 3, "lambda": 1.25, "phi": {"stranger": 0.9, "friend": 0.3}}
    table = fitting.power(study, [30], truth, datasets=4, progress=False).set_index("quantity")
    assert table["power"]["gap"] == 1 and table["power"]["nothing"] <= 0.25
