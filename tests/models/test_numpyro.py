import subprocess
import sys

import jax
import numpy as np
import pytest
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import potential_energy
from numpyro.optim import Adam

import fitting

pytestmark = pytest.mark.usefixtures("float64")


def test_it_has_the_engines_density(yoon):
    study = yoon.variant(parameters={"phi": {"by": "goal", "tied": {"both": "social"}}})
    position = np.random.default_rng(0).normal(size=study.model.dimension)
    sites = {
        each.site.name: position[place].reshape(each.site.free_shape)
        for each, place in zip(study.model.variables, study.model.places(), strict=True)
    }
    energy = jax.jit(lambda sites: potential_energy(fitting.numpyro_model(study), (), {}, sites))(sites)
    assert -float(energy) == pytest.approx(float(jax.jit(study.model)(position, study.data)), abs=1e-8)


def test_numpyros_own_tools_agree_with_the_engine(feedback, feedback_fit):
    model, key, ours = fitting.numpyro_model(feedback), jax.random.key(0), feedback_fit.summary.iloc[0]
    mcmc = MCMC(NUTS(model, dense_mass=True), num_warmup=400, num_samples=1000, progress_bar=False)
    mcmc.run(key)
    assert mcmc.get_samples()["alpha"].mean() == pytest.approx(ours["mean"], abs=0.3 * ours["sd"])

    guide = AutoNormal(model)
    fitted = SVI(model, guide, Adam(0.03), Trace_ELBO()).run(key, 1500, progress_bar=False)
    assert ours["lower"] < guide.median(fitted.params)["alpha"] < ours["upper"]

    counts = Predictive(model, mcmc.get_samples())(key, observed=False)["feedback_counts"]
    assert (counts.sum((1, 2)) == feedback.counts("feedback")["count"].sum()).all()


@pytest.mark.parametrize("name", ["Study", "fit"])
def test_numpyro_loads_whole_after_arviz(name):
    script = f"import arviz, fitting; fitting.{name}; import numpyro; numpyro.distributions.distribution"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
