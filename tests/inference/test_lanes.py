"""The accelerator's path, on the CPU backend."""

import asyncio
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fitting import Settings
from fitting.inference import evidence, peaks, regions, stratum
from fitting.inference.diagnostics import diagnose
from fitting.inference.draws import Draws
from fitting.inference.gaussian import standard_normal
from fitting.inference.lanes.queue import Queue
from fitting.inference.lanes.walks import WalkQueue
from fitting.inference.metric import Metric
from fitting.inference.preparation import prepare_apply, prepare_routines, prepare_walks
from fitting.inference.programs import numerics
from fitting.inference.runner import together
from fitting.inference.target import Chains, Kernel, Target
from fitting.models.density import Method
from fitting.runtime import make_runner
from tests.inference import densities


def test_routines_give_the_same_compiled_as_in_numpy(float64):
    rng, unit = np.random.default_rng(0), Metric.straight(standard_normal(3))
    positions = np.log(rng.exponential(size=(300, 3)))
    draws = Draws.of(positions, 1 - np.exp(positions), (positions - np.exp(positions)).sum(1))
    for some in (draws, draws.take(np.zeros(300, int))):
        with np.errstate(all="ignore"):
            results = regions.refit(some, 300, unit), jax.device_get(jax.jit(regions.refit)(some, 300, unit))
        for metric in (0, 1):
            np.testing.assert_allclose(*(each[metric].log_density(positions) for each in results), rtol=1e-6)
        np.testing.assert_allclose(*(each[2] for each in results))


@pytest.mark.parametrize("length", [11, 250, 400])
def test_padding_changes_no_diagnostic(float64, length):
    rng = np.random.default_rng(length)
    columns = np.dstack([rng.normal(size=(4, 400, 3)).cumsum(1), rng.random((4, 400))])
    columns[..., 1] = 7
    padded, sticks = jax.jit(stratum.examine)(columns, length)
    np.testing.assert_allclose(padded, diagnose(columns[:, :length, :2]), rtol=1e-8)
    assert not sticks
    columns[:, 1:, -1] *= columns[:, :-1, 0] < np.median(columns[:, :length, 0])
    assert jax.jit(stratum.examine)(columns, length)[1]


def launches_and_draws(fits, monkeypatch):
    """Of identical fits, which all ask at once."""
    launches, launch = Counter(), Queue.launch
    unit = Metric.straight(standard_normal(2))

    async def fit(target):
        starts = await target.states(np.zeros((4, 2)))
        return (await target.sample(Chains(starts, Kernel(unit, 0.05), 100)))[0].table

    def counted(queue):
        launches[type(queue.work).__name__] += 1
        return launch(queue)

    with monkeypatch.context() as patch, make_runner(Settings(lanes=4 * fits)) as runner:
        patch.setattr(Queue, "launch", counted)
        target = Target.of(runner, densities.banana, 0.5, 2)
        prepare_walks(target)
        tables = runner.run(together(fit(target) for _ in range(fits)))
    return launches["Sample"], tables


def test_a_larger_wave_takes_no_more_launches_and_changes_no_draw(monkeypatch):
    (few, first), (many, second) = (launches_and_draws(fits, monkeypatch) for fits in (2, 40))
    assert many <= few + 3  # requests may straddle a launch
    assert all(np.array_equal(table, second[0]) for table in second)
    np.testing.assert_allclose(first[0][:, :10], second[0][:, :10], atol=1e-6)


def test_lanes_halve_when_memory_runs_out_and_lose_no_work(monkeypatch):
    launch, widths = WalkQueue._launch, []

    def cramped(queue):
        answered = launch(queue)
        widths.append(queue.width)
        if queue.width > 4:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return answered

    monkeypatch.setattr(WalkQueue, "_launch", cramped)
    points = np.random.default_rng(0).normal(size=(18, 2))
    with make_runner(Settings(lanes=16)) as runner:
        target = Target.of(runner, densities.gaussian, (np.zeros(2), np.eye(2)), 2)
        prepare_walks(target)
        np.testing.assert_allclose(runner.run(target.states(points)).gradient, -points)
    assert widths == [16, 8, 4, 4, 4, 4, 4]


def test_a_routine_that_cannot_compile_fails_its_fits_and_no_others():
    def broken(value):
        raise ValueError("no such thing")

    async def both(runner):
        work = runner.compute(broken, 1.0), runner.compute(jnp.square, 3.0)
        return await asyncio.gather(*work, return_exceptions=True)

    with make_runner(Settings(lanes=8)) as runner:
        runner.lanes.prepare_routine(broken, 1.0)
        runner.lanes.prepare_routine(jnp.square, 1.0)
        error, square = runner.run(both(runner))
    assert (str(error), square) == ("no such thing", 9)


@pytest.mark.parametrize(("platform", "precision"), [("cuda", "float64"), ("tpu", "float32")])
def test_every_stage_lowers_for_accelerators_at_full_precision(yoon, monkeypatch, platform, precision):
    monkeypatch.setattr(Queue, "compile", lambda _: None)
    with make_runner(Settings(lanes=8, precision=precision)) as runner:
        monkeypatch.setattr(runner.cores, "prepare", lambda *_: None)
        target = Target.of(runner, yoon.model, yoon.data, 44)
        prepare_walks(target)
        prepare_apply(target, Method(yoon.model, "describe"))
        prepare_routines(target, [4], 47)
    last_of_each = {queue.work: queue for queue in runner.lanes._queues.values()}
    assert {peaks.laplace, regions.refit, evidence.bridge, stratum.examine, target.stages.sample} < set(last_of_each)
    for queue in last_of_each.values():
        with numerics(queue.placement.precision):
            for jitted, arguments in queue.lowerings().values():
                program = jitted.trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
                assert all("HIGHEST" in line for line in program.splitlines() if "dot_general " in line)
                assert queue.placement.precision == "float64" or "xf64" not in program
