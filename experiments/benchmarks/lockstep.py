"""The lockstep NUTS stage beside fixed-length HMC, with every lane in fit A's mode and using its metric.

usage: python -m experiments.benchmarks.lockstep [LANES]
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

from experiments.benchmarks.accelerator import PRECISIONS, study_a
from fitting import Settings
from fitting.inference.chains import Sample, density_in
from fitting.inference.diagnostics import diagnose
from fitting.inference.gaussian import standard_normal
from fitting.inference.integrator import Point, leapfrog
from fitting.inference.metric import Metric
from fitting.inference.programs import Programs
from fitting.inference.regions import Region
from fitting.inference.target import Kernel, Target, sample_input
from fitting.pipeline import infer
from fitting.runtime import make_runner

DRAWS, JUDGED_CHAINS = 100, 64


def fixed_length(log_density, steps):
    def stage(data, item):
        density = density_in(item.metric, log_density, data)

        def draw(point, noise):
            momentum, jitter, chance = noise
            start, size = (
                point._replace(momentum=momentum),
                jnp.exp(item.chain.adaptation.log_step_size) * (0.5 + jitter / 2),
            )
            end = jax.lax.fori_loop(0, steps, lambda _, now: leapfrog(now, size, density), start)
            accepted = jnp.log(chance) < start.energy - end.energy
            point = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), end, start)
            return point, point.position

        state, keys = item.chain.last, jax.random.split(jax.random.wrap_key_data(item.key))
        noise = jax.random.normal(keys[0], (DRAWS, len(state.position))), *jax.random.uniform(keys[1], (2, DRAWS))
        return jax.lax.scan(draw, Point(state.position, state.position, state.gradient, state.log_density), noise)[1]

    return stage


def main(lanes=2048):
    study, settings = study_a(), Settings(precision=PRECISIONS[0])
    with make_runner(settings) as runner:
        (sampled,) = infer(study, settings, runner).main.posterior.regions
        target = Target(runner, study.model, study.data)
        kernel = Kernel(Metric.straight(standard_normal(study.model.dimension)), sampled.step_size)
        runs = Region(kernel, target.reevaluated(sampled.draws)).refitted().runs(DRAWS, lanes, ())
    inputs = [runner.cast((study.data, sample_input(run, target.rng(at)))) for at, run in enumerate(runs)]
    inputs = jax.tree.map(lambda *rows: np.stack(rows), *inputs)
    programs, nuts = Programs(jax.devices()[:1], settings.precision, lockstep=True), Sample(study.model, lockstep=True)
    for name, stage in {"NUTS": nuts, **{f"HMC, {n} steps": fixed_length(study.model, n) for n in (8, 16)}}.items():
        times = [time.perf_counter()]
        for _ in range(2):
            result = programs.run(stage, *inputs)
            times.append(time.perf_counter())
        positions = result[1].position[result[0].drawn == DRAWS, :DRAWS] if stage is nuts else result
        later, judged = times[2] - times[1], positions[:JUDGED_CHAINS]
        diagnostics = diagnose(judged)
        least = np.array([diagnostics.least_bulk, diagnostics.least_tail])
        bulk, tail = least * len(positions) / len(judged) / later
        print(f"{name}: {later:.2f} s to run; ESS/s {bulk:,.0f} bulk, {tail:,.0f} tail")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
