"""Every applicable part of ArviZ runs on an export, and agrees with our own figures."""

import warnings

import arviz as az
import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpyro.infer import MCMC, NUTS, init_to_value
from scipy import stats

import fitting
from fitting import InputError, Study
from fitting.analysis import arviz as exporting
from fitting.pipeline.foreign import positions_of
from tests.conftest import EXAMPLES, ROOT

pytestmark = pytest.mark.filterwarnings("ignore:The draws are thinned")

GROUPS = {"posterior", "sample_stats", "log_likelihood", "log_prior", "observed_data", "constant_data", "prior"}
OF_PARAMETERS = [
    "summary", "rhat", "ess", "mcse", "hdi", "eti", "mean", "median", "mode", "bfmi", "diagnose", "thin", "extract",
    "psense", "psense_summary", "plot_dist", "plot_trace", "plot_trace_dist", "plot_rank", "plot_rank_dist",
    "plot_forest", "plot_ridge", "plot_pair", "plot_parallel", "plot_energy", "plot_ess", "plot_ess_evolution",
    "plot_mcse", "plot_autocorr", "plot_convergence_dist", "plot_prior_posterior", "plot_psense_dist",
    "plot_psense_quantities",
]  # fmt: skip
OF_TRIALS = ["plot_ppc_dist", "plot_ppc_tstat", "plot_ppc_pit", "plot_loo_pit", "plot_ppc_interval", "loo_pit"]


@pytest.fixture(scope="module")
def listeners():
    return fitting.fit(EXAMPLES / "listeners/study.toml", draws=200, progress=False)


@pytest.mark.parametrize("task", ["feedback", "honesty"])
def test_arviz_runs_on_choices_and_sliders(feedback, listeners, task):
    fit = listeners if task == "honesty" else fitting.fit(feedback, draws=200, progress=False)
    tree = fit.to_arviz()
    assert set(tree.children) == GROUPS | {"posterior_predictive", "prior_predictive"}
    calls = {name: {} for name in OF_PARAMETERS} | {name: {"var_names": task} for name in OF_TRIALS}
    calls |= {name: {"var_name": task} for name in ("loo_metrics", "loo_score", "loo_expectations", "metrics")}
    calls["plot_ppc_dist"] |= {"group": "prior_predictive"}
    if task == "feedback":
        calls |= {"plot_ppc_rootogram": {}, "plot_loo_interval": {}, "plot_ppc_pava": {"data_type": "categorical"}}
    else:
        calls |= {"loo_r2": {"var_name": task}}
    renamed, failed = tree.copy(), {}
    renamed["posterior"] = tree["posterior"].to_dataset().rename(alpha="α")  # two plots have an `alpha` of their own
    with warnings.catch_warnings(action="ignore"):
        for name, options in calls.items():
            try:
                getattr(az, name)(renamed if name.startswith("plot_psense") else tree, **options)
            except Exception as error:
                failed[name] = repr(error)
            plt.close("all")
        scores = az.loo(tree, var_name=task, pointwise=True)
        az.plot_khat(scores)
        az.plot_compare(az.compare({"one": tree, "same": tree}, var_name=task))
    plt.close("all")
    assert not failed


def test_arvizs_loo_and_comparison_equal_ours(feedback_fit, rival):
    fits = {"two": feedback_fit, "one": rival}
    ours, trees = fitting.compare(fits).set_index("model"), {name: fit.to_arviz() for name, fit in fits.items()}
    for name, tree in trees.items():
        assert az.loo(tree).elpd == pytest.approx(ours["elpd_loo"][name], abs=1e-6)
    theirs = az.compare(trees, round_to="none")
    assert theirs["elpd_diff"].abs().to_dict() == pytest.approx(ours["elpd_diff"].abs().to_dict(), abs=1e-6)
    assert theirs["dse"]["one"] == pytest.approx(ours["elpd_diff_se"]["one"], rel=0.01)


def test_trials_keep_their_order_and_units_and_have_their_own_likelihood(listeners):
    tree, trials = listeners.to_arviz(), pd.read_csv(EXAMPLES / "listeners/honesty.csv")
    assert tree["observed_data/honesty"].values == pytest.approx(trials["judgment"])
    assert tree["constant_data/honesty_state"].values.tolist() == trials["state"].tolist()
    draw = tree["posterior"].to_dataset().isel(chain=1, draw=7)
    values = {"alpha": float(draw["alpha"]), "lambda_": float(draw["lambda"])}
    means = fitting.predict(listeners.study, "L1", given=["utterance", "state"], asks="phi", **values)
    trials = trials.merge(means, "left").assign(theirs=tree["log_likelihood/honesty"][1, 7].values)
    inside = trials.query("0 < judgment < 100")
    noise = float(draw["slider_noise"])
    assert inside["theirs"].values == pytest.approx(stats.norm.logpdf(inside["judgment"] / 100, inside["value"], noise))
    replicated = tree["posterior_predictive/honesty"].mean(["chain", "draw"]).values
    assert np.corrcoef(replicated, trials["value"])[0, 1] > 0.98 and replicated.max() > 50


def test_a_large_export_is_thinned_and_says_so_and_a_vast_one_is_refused(feedback_fit, monkeypatch):
    monkeypatch.setattr(exporting, "MAX_NUMBERS", 271 * 400)
    with pytest.warns(UserWarning, match="thinned to"):
        tree = feedback_fit.to_arviz()
    assert 300 < tree["log_likelihood/feedback"][..., 0].size <= 404 and "thinned" in tree.attrs["thinning"]
    assert tree["posterior/alpha"].shape == tree["posterior_predictive/feedback"].shape[:2]
    monkeypatch.setattr(exporting, "MAX_NUMBERS", 1000)
    with pytest.raises(InputError, match="271 responses"):
        feedback_fit.to_arviz()


def test_the_command_exports_an_old_result_for_arviz_and_r(command, tmp_path):
    folder = ROOT / "tests/fixtures/format_1"
    for _ in range(2):
        command("export", folder, "--out", tmp_path / "fit.nc")
    tree = az.from_netcdf(tmp_path / "fit.nc")
    assert az.loo(tree).elpd == pytest.approx(fitting.compare([folder])["elpd_loo"][0])
    command("export", folder, "--out", tmp_path / "draws.csv")
    draws = pd.read_csv(tmp_path / "draws.csv")
    assert list(draws.columns[:5]) == [".chain", ".iteration", ".draw", "alpha", "lambda"]
    assert draws.query("`.chain` == 2")["phi[friend]"].values == pytest.approx(tree["posterior/phi"][1, :, 0].values)
    assert (
        "is not this command's"
        in command("export", folder, "--group", "log_likelihood", "--out", tmp_path / "draws.csv", status=2).stderr
    )


def run_numpyro(study, draws, **options):
    sampler = NUTS(fitting.numpyro_model(study), **options)
    mcmc = MCMC(sampler, num_warmup=300, num_samples=draws, num_chains=2, chain_method="vectorized", progress_bar=False)
    mcmc.run(jax.random.key(0))
    return mcmc


def test_numpyros_draws_become_a_fit(feedback, feedback_fit, tmp_path):
    mcmc = run_numpyro(feedback, 2000)
    fitting.from_numpyro(feedback, mcmc, progress=False).save(tmp_path / "fit")
    fit = fitting.Fit.load(tmp_path / "fit")
    assert fit.trusted and "2 chains of NumPyro's NUTS" in fitting.methods(fit)
    assert fit.tree["posterior/phi"].values == pytest.approx(np.array(mcmc.get_samples(True)["phi"]), abs=1e-6)
    assert np.ptp(fitting.compare({"ours": feedback_fit, "theirs": fit})["elpd_loo"]) < 0.3
    with pytest.raises(InputError, match="no phi of shape"):
        fitting.from_numpyro(feedback.named_variant("one_phi"), mcmc)


def test_numpyros_chains_are_not_trusted_if_all_miss_a_mode(tmp_path):
    (tmp_path / "model.py").write_text(
        "import jax.numpy as jnp\nimport rsa_jax\nfrom fitting.models import Agent, Family, Parameter\n\n"
        "def L0(shift):\n    return rsa_jax.normalise(jnp.array([[0.0, 1.0]]) * shift**2)\n\n"
        "def family(setup):\n    axes = {'utterance': ['u'], 'state': ['a', 'b']}\n"
        "    parameters = {'shift': Parameter('Normal(0, 2)', 'real')}\n"
        "    return Family(axes, parameters, {'L0': L0}, [Agent('L0', ('utterance',), 'state')])\n"
    )
    trials = pd.DataFrame({"utterance": "u", "state": ["a", "b"], "count": [100, 900]})
    study = Study.from_dict({"model": "model.py", "tasks": {"t": {"agent": "L0", "file": trials}}}, tmp_path)
    mcmc = run_numpyro(study, 1000, init_strategy=init_to_value(values={"shift": 1.5}), step_size=0.01)
    fit = fitting.from_numpyro(study, mcmc, progress=False)
    assert fit.run["max_r_hat"] < 1.01 and not fit.trusted and "missed about 5" in fit.verdict.replace("4", "5")


def test_values_give_back_their_coordinates(feedback, float64):
    task = {"classes": {"one": "S1", "other": "S1"}}
    parameters = {
        "phi": {"by": "class"},
        "alpha": {"by": "addressee", "varies": "participant", "random_slopes": "addressee"},
        "state_prior": {},
    }
    study = feedback.variant(tasks={"feedback": task}, parameters=parameters)
    position, model = np.random.default_rng(0).normal(size=study.model.dimension), study.model
    values = {
        variable.site.name: variable.site.constrained(variable.free(position[place]))[0][None, None]
        for variable, place in zip(model.variables, model.places(), strict=True)
    }
    assert positions_of(model, values)[0, 0] == pytest.approx(position)
