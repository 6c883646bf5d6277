"""Checks and timings for a GPU or TPU. It needs neither ArviZ, pydantic nor a NetCDF library.

usage: python -m experiments.benchmarks.accelerator [PART...]
A part is float64, float32, encoder, or a batch: gpu=FITS, tpu=FITS, cpu=FITS or numpyro=FITS. By default, all run.
"""

import gc
import json
import sys
import time
import timeit
import tomllib

import jax
import numpy as np
import pandas as pd
from numpyro.infer import MCMC, NUTS

import fitting
import rsa_jax as rsa
from experiments import common
from fitting.batch.engine import run_many
from fitting.inference.checks import problems
from fitting.pipeline import infer
from fitting.results.tidy import element_names
from fitting.results.variables import element_index
from fitting.runtime import make_runner
from fitting.spec import ParameterSpec, StudySpec, TaskSpec
from fitting.tables import read_table
from rsa_jax.principles.transformer import Architecture, Layer

PRECISIONS = ["float32"] if jax.default_backend() == "tpu" else ["float64", "float32"]
BATCHES = [f"{by}={fits}" for fits in (1, 16, 256, 1024, 4096) for by in (jax.default_backend(), "numpyro")]
EVERYTHING = [*PRECISIONS, "encoder", *BATCHES]


def study_a():
    keys = tomllib.loads(common.STUDY_A.read_text())
    keys["tasks"] = {name: TaskSpec(**task) for name, task in keys["tasks"].items()}
    keys["parameters"] = {
        name: ParameterSpec(**each if isinstance(each, dict) else {"prior": each})
        for name, each in keys["parameters"].items()
    }
    return fitting.Study(StudySpec(**keys), folder=common.HERE)


def check(study, precision):
    known = json.loads((common.HERE.parent / "tests/fixtures/white_lies.json").read_text())
    with jax.enable_x64(precision == "float64"):
        literal = rsa.literal_listener(np.array(list(known["semantics"].values())))
        stakes = rsa.stakes(literal, np.array(known["states"]), known["alpha"], known["lambda"])
        listener = np.exp(rsa.listener(rsa.average_speaker(stakes, rsa.phi_grid(known["phi_grid"]))))
    error = np.abs(listener - list(known["L1_state"].values())).max()
    settings = fitting.Settings(precision=precision, lanes=4)
    with make_runner(settings) as runner:
        inference = infer(study, settings, runner)
    names = element_names(
        element_index(study.layout, {each.name: study.layout.dims[each.name] for each in study.model.variables}).assign(
            mean=0
        )
    )
    region = inference.main.posterior.regions[0]
    means, sds = common.deviations(
        pd.DataFrame(region.values.reshape(-1, len(names)), columns=names), common.REFERENCE_A
    )
    off = abs(inference.evidence.log - common.EVIDENCE_A)
    assert error < (1e-9 if precision == "float64" else 1e-4) and means.max() < 0.25 and sds.max() < 0.15 and off < 0.5
    assert not problems(inference.main.posterior, 1000)
    return f"off by: chapter {error:.1g}, means {means.max():.2f} sd, sds {sds.max():.0%}, evidence {off:.2f}"


def vectorised_baseline(study, fits):
    """Plain NUTS with four chains a fit, all on one data set, which favours it."""
    with jax.enable_x64(PRECISIONS[0] == "float64"):
        mcmc = MCMC(
            NUTS(fitting.numpyro_model(study)),
            num_warmup=1000,
            num_samples=1000,
            num_chains=4 * fits,
            chain_method="vectorized",
            progress_bar=False,
        )
        mcmc.run(jax.random.key(0))
        lambdas = np.asarray(mcmc.get_samples(group_by_chain=True)["lambda"]).reshape(fits, 4, -1).mean(2)
    return f"{(lambdas > 2).all(1).sum()} with every chain in the right mode"


def encoder():
    """Six layers of DistilBERT's size. The weights are random, since the machine may have no network."""
    rng, width, tokens = np.random.default_rng(0), 768, 64
    shapes = dict.fromkeys(["query", "key", "value", "mix"], (width, width)) | {
        "expand": (4 * width, width),
        "contract": (width, 4 * width),
    }
    shapes |= dict.fromkeys(["attention_norm", "feed_norm"], (width,))
    weights = {
        f"layer.{name}.{part}": jax.numpy.asarray(rng.normal(0, 0.02, size), "float32")
        for name, shape in shapes.items()
        for part, size in [("weight", shape), ("bias", shape[0])]
    }
    layer, stories = Layer(weights, "layer", Architecture(6, 12, 1e-12)), 16 if jax.default_backend() == "cpu" else 1024
    encode = jax.jit(lambda layer, x: jax.lax.fori_loop(0, 6, lambda _, x: layer(x, None)[0], x))
    batch = jax.numpy.asarray(rng.normal(size=(stories, tokens, width)), "float32")
    seconds = min(timeit.repeat(lambda: encode(layer, batch).block_until_ready(), number=1, repeat=3))
    return f"{stories / seconds:,.0f} stories of {tokens} tokens a second"


def batch(study, fits, device):
    """To the verdict; nothing is written."""
    copies = dict(iter(common.resampled(fits).groupby("copy")))
    settings = fitting.Settings(device=device)

    def work(runner, at):
        copy = study.with_trials({"production": read_table(copies[at], [])})
        return not problems(infer(copy, settings, runner, str(at)).main.posterior, 1000)

    return f"{sum(run_many(work, range(fits), settings, progress=False))} converged"


def timed(job, *arguments):
    began = time.perf_counter()
    outcome = job(*arguments)
    print(f"{time.perf_counter() - began:.1f} s, {outcome}", flush=True)


def main(*parts):
    gc.set_threshold(100_000)  # as the command does
    print(jax.devices())
    study = study_a()
    for name, _, fits in (part.partition("=") for part in parts or EVERYTHING):
        print(name, fits, end=": ", flush=True)
        match name:
            case "float32" | "float64":
                timed(check, study, name)
            case "encoder":
                timed(encoder)
            case "numpyro":
                timed(vectorised_baseline, study, int(fits))
            case _:
                timed(batch, study, int(fits), name)


if __name__ == "__main__":
    main(*sys.argv[1:])
