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
from fitting.inference.diagnostics import diagnose, mean_and_tail_ess
from fitting.inference.nuts import Point, leapfrog
from fitting.inference.programs import Programs
from fitting.inference.stages import Block, density_in
from fitting.inference.target import block_input
from fitting.pipeline import Inference
from fitting.runtime import make_runner

DRAWS, JUDGED_CHAINS = 100, 64


def fixed_length(log_density, steps):
    def stage(data, item):
        density = density_in(item.metric, log_density, data)

        def draw(point, noise):
            momentum, jitter, chance = noise
            start, size = point._replace(momentum=momentum), jnp.exp(item.chain.adaptation[0]) * (0.5 + jitter / 2)
            end = jax.lax.fori_loop(0, steps, lambda _, now: leapfrog(now, size, density), start)
            accepted = jnp.log(chance) < start.energy - end.energy
            point = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), end, start)
            return point, point.position

        state, keys = item.chain.state, jax.random.split(jax.random.wrap_key_data(item.key))
        noise = jax.random.normal(keys[0], (DRAWS, len(state.position))), *jax.random.uniform(keys[1], (2, DRAWS))
        return jax.lax.scan(draw, Point(state.position, state.position, *state[1:3]), noise)[1]

    return stage


def main(lanes=2048):
    study, settings = study_a(), Settings(precision=PRECISIONS[0])
    with make_runner(settings) as runner:
        found = Inference(study, settings, runner).run().main
    legs = found.posterior.modes[0].mode.legs(DRAWS, (), lanes)
    inputs = [runner.cast((found.target.data, block_input(leg, found.target.rng(at)))) for at, leg in enumerate(legs)]
    inputs = jax.tree.map(lambda *rows: np.stack(rows), *inputs)
    programs, nuts = Programs(jax.devices()[:1], settings.precision, lockstep=True), Block(study.model, lockstep=True)
    for name, stage in {"NUTS": nuts, **{f"HMC, {n} steps": fixed_length(study.model, n) for n in (8, 16)}}.items():
        times = [time.perf_counter()]
        for _ in range(2):
            result = programs.run(stage, *inputs)
            times.append(time.perf_counter())
        positions = result[1].position[result[0].drawn == DRAWS, :DRAWS] if stage is nuts else result
        later, judged = times[2] - times[1], positions[:JUDGED_CHAINS]
        least = np.min([diagnose(judged).ess_bulk, mean_and_tail_ess(judged)[1]], 1)
        bulk, tail = least * len(positions) / len(judged) / later
        print(f"{name}: {later:.2f} s to run; ESS/s {bulk:,.0f} bulk, {tail:,.0f} tail")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
