"""NUTS in lanes beside fixed-length HMC, with every chain in fit A's mode and using its metric.

usage: python -m experiments.benchmarks.lockstep [LANES]
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

import fitting
from experiments import common
from fitting.inference.chains import density_in
from fitting.inference.diagnostics import diagnose
from fitting.inference.gaussian import standard_normal
from fitting.inference.integrator import Point, leapfrog
from fitting.inference.metric import Metric
from fitting.inference.preparation import prepare_walks
from fitting.inference.programs import COMPILER_OPTIONS, numerics
from fitting.inference.regions import Region
from fitting.inference.target import Kernel, Target
from fitting.pipeline import infer
from fitting.runtime import make_runner

DRAWS, JUDGED_CHAINS = 250, 64


def fixed_length(study, kernel, steps):
    def chain(start, key):
        density = density_in(jax.tree.map(jnp.asarray, kernel.metric), study.model, study.data)

        def draw(point, noise):
            momentum, jitter, chance = noise
            start, size = point._replace(momentum=momentum), kernel.step_size * (0.5 + jitter / 2)
            end = jax.lax.fori_loop(0, steps, lambda _, now: leapfrog(now, size, density), start)
            accepted = jnp.log(chance) < start.energy - end.energy
            point = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), end, start)
            return point, point.position

        position, gradient, log_density = kernel.metric.whiten(start.position, start.gradient, start.log_density)
        keys = jax.random.split(key)
        noise = jax.random.normal(keys[0], (DRAWS, len(position))), *jax.random.uniform(keys[1], (2, DRAWS))
        whitened = jax.lax.scan(draw, Point(position, position, gradient, log_density), noise)[1]
        return kernel.metric.bent(kernel.metric.gaussian.unwhiten(whitened))[0]

    return jax.jit(jax.vmap(chain), compiler_options=COMPILER_OPTIONS.get(jax.default_backend()))


def report(name, sample):
    sample()
    began = time.perf_counter()
    positions = np.asarray(sample())
    seconds, judged = time.perf_counter() - began, positions[:JUDGED_CHAINS]
    diagnostics = diagnose(judged)
    bulk, tail = np.array([diagnostics.least_bulk, diagnostics.least_tail]) * len(positions) / len(judged) / seconds
    print(f"{name}: {seconds:.2f} s to run; ESS/s {bulk:,.0f} bulk, {tail:,.0f} tail", flush=True)


def main(lanes=4096):
    study, on_cores = fitting.Study.load(common.STUDY_A), fitting.Settings(device="cpu")
    dimension = study.model.dimension
    with make_runner(on_cores) as runner:
        (sampled,) = runner.run(infer(study, on_cores, runner)).main.posterior.regions
        target = Target.of(runner, study.model, study.data, dimension)
        kernel = Kernel(Metric.straight(standard_normal(dimension)), sampled.step_size)
        region = runner.run(Region(kernel, runner.run(target.reevaluated(sampled.draws))).refitted(target))
    chains = region.chains(DRAWS, lanes)
    with make_runner(fitting.Settings(lanes=lanes)) as runner:
        target = Target.of(runner, study.model, study.data, dimension)
        prepare_walks(target)
        report("NUTS", lambda: runner.run(target.sample(chains))[0].position)
    with numerics(), jax.default_device(jax.devices()[0]):
        keys = jax.random.split(jax.random.key(0), lanes)
        for steps in (8, 16):
            hmc = fixed_length(study, region.kernel, steps)
            report(f"HMC, {steps} steps", lambda hmc=hmc: hmc(chains.starts, keys))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
