"""Ten studies of random shapes, simulated from the default priors. Is any mode at the truth missed?

usage: python -m experiments.checks.other_shapes
"""

import numpy as np
from numpyro.distributions import biject_to

import fitting
from experiments.common import politeness_design
from fitting.cache import use_compilation_cache
from fitting.inference.gaussian import independent
from fitting.inference.programs import numerics
from fitting.inference.sampling import sample
from fitting.inference.warmup import scout, settle
from fitting.pipeline import Inference
from fitting.results.assemble import assemble
from fitting.runtime import make_runner


def mass_at_truth(inference, simulation):
    """The log mass of the region where chains settle when they start at the true values."""
    with numerics():
        sites = [variable.site for variable in simulation.study.model.variables]
        truth = np.concatenate(
            [
                np.ravel(biject_to(site.prior.distribution().support).inv(simulation.values[site.name][0]))
                for site in sites
            ]
        )
    target = inference.main.target.named("truth")
    modes = settle(target, scout(target, [independent(truth, np.full(len(truth), 0.1))]), 4)
    return sample(target, modes, fitting.Settings(draws=500)).evidence.log


def main():
    use_compilation_cache()
    for seed in range(10):
        rng = np.random.default_rng(seed)
        simulation = fitting.simulate(
            politeness_design(rng.integers(3, 8), rng.integers(5, 15), rng.integers(1, 5)), seed=seed
        )
        study, settings = simulation.study, fitting.Settings(seed=seed)
        with make_runner(settings) as runner:
            inference = Inference(study, settings, runner).run()
            fit, gap = assemble(inference), inference.main.evidence.log - mass_at_truth(inference, simulation)
        shape = " × ".join(f"{len(study.layout.labels(dim))} {dim}s" for dim in ("state", "utterance", "goal"))
        print(
            f"{shape}: converged {fit.trusted}, {len(fit.run['modes'])} modes, log mass over the truth's {gap:+.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
