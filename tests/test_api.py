"""Editors can see each public name, and its example runs."""

import dataclasses
import doctest
import inspect
import re

import jax
import jax.numpy as jnp
import pytest

import fitting
import rsa_jax
from fitting import principles
from fitting.settings import Keywords

CLASSES = [fitting.Study, fitting.Fit, principles.Classifier]
METHODS = ["load", "from_dict", "variant", "named_variant", "counts", "rows", "save", "to_arviz", "draws", "predict"]


def public(module):
    return [getattr(module, name) for name in module.__all__ if name != "__version__"]


def methods_of(classes):
    return [getattr(each, name) for each in classes for name in METHODS if hasattr(each, name)]


def run_examples(things, names):
    for thing in things:
        test = doctest.DocTestParser().get_doctest(inspect.getdoc(thing), names, thing.__name__, None, 0)
        for example in test.examples:
            if doctest.SKIP not in example.options:
                exec(example.source, names)


@pytest.mark.parametrize("thing", [*public(fitting), *public(rsa_jax), *public(principles), *methods_of(CLASSES)])
def test_each_public_name_has_its_parameters_and_an_example(thing):
    text = inspect.getdoc(thing)
    assert ">>> " in text
    if not inspect.isclass(thing):
        assert re.findall(r"^    \*{0,2}(\w+): ", text.partition("Returns:")[0], re.MULTILINE) == [
            name
            for name in thing.__code__.co_varnames[
                : len(inspect.signature(thing.__func__ if inspect.ismethod(thing) else thing).parameters)
            ]
            if name not in ("self", "cls")
        ]


def test_keywords_are_spelt_alike_everywhere():
    names = [field.name for field in dataclasses.fields(fitting.Settings)]
    assert (
        list(Keywords.__annotations__) == names == list(inspect.signature(fitting.fit).parameters)[1 : len(names) + 1]
    )
    assert fitting.__version__ == rsa_jax.__version__
    with pytest.raises(fitting.InputError, match="Did you mean 'chains'"):
        fitting.fit("study.toml", chain=2)


def test_the_agents_examples_run():
    names = {"rsa": rsa_jax, "jnp": jnp, "semantics": jnp.array([[0.9, 0.1], [0.2, 0.8]]), "values": jnp.arange(2.0)}
    first = ["literal_listener", "speaker", "listener", "stakes", "average_speaker", "social_utility"]
    run_examples([*(getattr(rsa_jax, name) for name in first), *public(rsa_jax)], names)
    assert jnp.exp(names["S2"]).sum(1).tolist() == pytest.approx([1, 1], abs=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_the_examples_of_fitting_run(feedback, feedback_fit, rival, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitting.example("trials", "feedback")
    feedback_fit.save("runs/feedback", report=False)
    names = {"fitting": fitting, "jax": jax, "study": feedback, "fit": feedback_fit, "rival_fit": rival}
    first = [fitting.recover, fitting.fit_batch]
    slow = [fitting.cross_validate, fitting.fit_variants, fitting.from_numpyro, fitting.power]  # tested elsewhere
    rest = [each for each in public(fitting) if each not in [*first, *slow]]
    run_examples([*first, *rest, *methods_of(CLASSES[:2])], names)
    assert (tmp_path / "paper/estimates.tex").exists()
