"""Each way that a fit can fail or warn, made by spoiling a sound fit's record; and a whole fit with several modes."""

import re

import numpy as np
import pytest

import fitting
from experiments import common
from fitting.inference.draws import Draws
from fitting.inference.evidence import Evidence
from fitting.inference.posterior import Mode, pooling
from fitting.inference.search import MAX_ROUNDS
from fitting.inference.stratum import examine
from fitting.pipeline import infer
from fitting.runtime import make_runner
from fitting.single import as_fit


@pytest.fixture(scope="module")
def sound(feedback):
    settings = fitting.Settings()
    with make_runner(settings) as runner:
        return runner.run(infer(feedback, settings, runner))


def with_posterior(inference, **changes):
    posterior, rng = inference.main.posterior._replace(**changes), np.random.default_rng(0)
    by_mode = [pooling([posterior.regions[at] for at in mode.regions], rng) for mode in posterior.modes]
    main = inference.main._replace(posterior=posterior, pooling=pooling(posterior.regions, rng), mode_poolings=by_mode)
    return inference._replace(main=main)


def region_of(inference):
    (region,) = inference.main.posterior.regions
    return region


def with_region(inference, **changes):
    """Examined again."""
    region = region_of(inference)._replace(**changes)
    columns = np.dstack([region.values, region.draws.log_density, region.draws.statistics.acceptance])
    diagnostics, sticks = examine(columns, region.length)
    return with_posterior(inference, regions=[region._replace(diagnostics=diagnostics, sticks=sticks)])


def with_values(inference, change):
    return with_region(inference, values=change(region_of(inference).values.copy()))


def with_draws(inference, **changes):
    draws = region_of(inference).draws
    statistics = draws.statistics._replace(**changes)
    return with_region(inference, draws=Draws.of(draws.position, draws.gradient, draws.log_density, statistics))


def with_diagnostics(inference, **changes):
    region = region_of(inference)
    filled = {name: np.full(region.values.shape[-1], value) for name, value in changes.items()}
    return with_posterior(inference, regions=[region._replace(diagnostics=region.diagnostics._replace(**filled))])


def with_mode(inference, **changes):
    return with_posterior(inference, modes=[inference.main.posterior.modes[0]._replace(**changes)])


def flags(inference, share):
    return np.random.default_rng(0).random(region_of(inference).values.shape[:2]) < share


def in_halves(inference, mass_error):
    half = region_of(inference)._replace(weight=0.5, mass=Evidence(0.0, mass_error))
    inference = inference._replace(main=inference.main._replace(derived=[{}, {}]))
    return with_posterior(inference, regions=[half, half], modes=[Mode((0, 1), 1.0, 10, 1)])


def one_chain_shifted(values):
    values[0, :, 0] += values[..., 0].std()
    return values


def stalled_in_a_tail(inference):
    region = region_of(inference)
    in_tail = region.values[..., 0] > np.quantile(region.values[..., 0], 0.98)
    return with_draws(inference, acceptance=np.where(np.roll(in_tail, 1, 1), 0, region.draws.statistics.acceptance))


FAILURES = {
    "chains disagree about alpha": lambda sound: with_values(sound, one_chain_shifted),
    "draws of alpha are worth only 300": lambda sound: with_diagnostics(sound, ess_bulk=300.0),
    "In the tails of alpha": lambda sound: with_diagnostics(sound, ess_tail=300.0),
    "moves diverged": lambda sound: with_draws(sound, diverging=flags(sound, 0.01)),
    "stalled at an edge": stalled_in_a_tail,
    "shares could not be measured": lambda sound: in_halves(sound, 0.3),
    "more modes than the search could cover": lambda sound: with_mode(sound, first_round=MAX_ROUNDS),
    "mass is probably missing": lambda sound: with_posterior(
        sound, effort=sound.main.posterior.effort._replace(share_left_out=0.02)
    ),
    "integral over φ is still inexact": lambda sound: sound._replace(quadrature_error=0.06),
}
WARNINGS = {
    "greatest tree depth": lambda sound: with_draws(sound, saturated=flags(sound, 0.3)),
    "reached one mode only once": lambda sound: with_mode(sound, arrivals=1),
    "log evidence has a standard error of 0.4": lambda sound: sound._replace(evidence=Evidence(0.0, 0.4)),
    "calibration tasks alone did not converge": lambda sound: sound._replace(
        prior=with_diagnostics(sound._replace(main=sound.prior), r_hat=1.2).main
    ),
}


def test_a_sound_fit_has_nothing_against_it_and_says_how_its_search_went(sound):
    fit = as_fit(sound)
    assert fit.run["verdict"] == {"trusted": True, "problems": [], "warnings": []}
    assert f"at least {sound.main.posterior.modes[0].arrivals:,} separate" in fit.verdict


@pytest.mark.parametrize("message", FAILURES)
def test_each_failure_is_named(sound, message):
    fit = as_fit(FAILURES[message](sound))
    assert not fit.trusted
    assert message in fit.run["verdict"]["problems"][0]
    assert "do not report it" in fit.verdict


@pytest.mark.parametrize("message", WARNINGS)
def test_each_warning_is_named(sound, message):
    fit = as_fit(WARNINGS[message](sound))
    (warning,) = fit.run["verdict"]["warnings"]
    assert fit.trusted and message in warning


def test_regions_of_one_mode_are_not_shown_as_modes(sound):
    fit = as_fit(in_halves(sound, 0.02))
    assert fit.run["verdict"] == {"trusted": True, "problems": [], "warnings": []}
    assert (len(fit.run["modes"]), len(fit.run["regions"])) == (1, 2)
    assert {"region_0", "region_1"} <= set(fit.tree.children) and "mode_0" not in fit.tree.children
    assert "found 1 mode." in re.sub(r"\s+", " ", fitting.report(fit))


def test_fit_b_holds_its_thin_mode_in_proportion_and_counts_its_modes_alike_everywhere(tmp_path):
    fitting.fit(common.STUDY_B, progress=False).save(tmp_path / "fit")
    fit = fitting.Fit.load(tmp_path / "fit")
    modes, alpha, mode = fit.run["modes"], fit.tree["posterior/alpha"], fit.tree["sample_stats/mode"]
    assert fit.trusted
    assert fit.log_evidence == pytest.approx(common.EVIDENCE_OF_LESIONS["base"], abs=0.3)
    assert modes[1]["weight"] == pytest.approx(0.05, abs=0.015)
    assert float((alpha > 8).mean()) == pytest.approx(modes[1]["weight"], abs=0.005)
    assert float(alpha.where(mode == 1).mean()) == pytest.approx(10.5, abs=0.4)
    assert float(fit.tree["mode_1/alpha"].mean()) == pytest.approx(10.5, abs=0.4)
    assert [fit.tree[f"mode_{at}"].attrs["weight"] for at in range(len(modes))] == [each["weight"] for each in modes]
    assert f"shared by {len(modes)} modes, which differ most in" in fit.verdict
    report = re.sub(r"\s+", " ", (tmp_path / "fit/report.html").read_text(encoding="utf-8"))
    assert f"found {len(modes)} modes" in report
