"""Checks and timings for a GPU or TPU. It needs neither ArviZ, pydantic nor a NetCDF library.

usage: python -m experiments.benchmarks.accelerator [LARGEST BATCH [SECONDS FOR THE BATCHES]]
On a CPU it runs the same lockstep code, slowly.
"""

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
from fitting.pipeline import Inference
from fitting.results.variables import element_index
from fitting.results.verdict import element_names
from fitting.runtime import LANES_A_FIT
from fitting.spec import ParameterSpec, StudySpec, TaskSpec
from fitting.tables import read_table
from rsa_jax.principles.transformer import Architecture, Layer

PRECISIONS = ["float32"] if jax.default_backend() == "tpu" else ["float64", "float32"]


def study_a():
    keys = tomllib.loads(common.STUDY_A.read_text())
    keys["tasks"] = {name: TaskSpec(**task) for name, task in keys["tasks"].items()}
    keys["parameters"] = {
        name: ParameterSpec(**each if isinstance(each, dict) else {"prior": each})
        for name, each in keys["parameters"].items()
    }
    return fitting.Study(StudySpec(**keys), folder=common.HERE)


def infer(studies, precision, keep=lambda inference: inference):
    settings = fitting.Settings(precision=precision, lanes=LANES_A_FIT * len(studies))

    def work(runner, at):
        return keep(Inference(studies[at], settings, runner, str(at)).run())

    return run_many(work, range(len(studies)), settings, progress=False)


def check(study, precision):
    known = json.loads((common.HERE.parent / "tests/fixtures/white_lies.json").read_text())
    with jax.enable_x64(precision == "float64"):
        literal = rsa.literal_listener(np.array(list(known["semantics"].values())))
        stakes = rsa.stakes(literal, np.array(known["states"]), known["alpha"], known["lambda"])
        listener = np.exp(rsa.listener(rsa.average_speaker(stakes, rsa.phi_grid(known["phi_grid"]))))
    error = np.abs(listener - list(known["L1_state"].values())).max()
    (inference,) = infer([study], precision)
    names = element_names(
        element_index(study.layout, {each.name: study.layout.dims[each.name] for each in study.model.variables}).assign(
            mean=0
        )
    )
    mode = inference.main.posterior.modes[0]
    means, sds = common.deviations(pd.DataFrame(mode.values.reshape(-1, len(names)), columns=names), common.REFERENCE_A)
    off, steps = abs(inference.evidence.log - common.EVIDENCE_A), mode.mode.draws.steps.ravel()
    print(
        f"{precision}: chapter off by {error:.1g}; fit A's means by {means.max():.2f} sd, sds by "
        f"{sds.max():.0%}, evidence by {off:.2f}"
    )
    print(
        f"  256 chains in lockstep would do useful work in "
        f"{steps.mean() / np.quantile(steps, 1 - 1 / 256):.0%} of their steps",
        flush=True,
    )
    assert error < (1e-9 if precision == "float64" else 1e-4) and means.max() < 0.25 and sds.max() < 0.15 and off < 0.5
    assert not inference.main.posterior.problems(1000)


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
        return int(
            (np.asarray(mcmc.get_samples(group_by_chain=True)["lambda"]).reshape(fits, 4, -1).mean(2) > 2).all(1).sum()
        )


def encoders():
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
    print(f"encoder, {tokens} tokens: {stories / seconds:,.0f} stories a second")


def main(largest=4096, seconds=450):
    print(jax.devices())
    study = study_a()
    for precision in PRECISIONS:
        check(study, precision)
    encoders()
    deadline = time.perf_counter() + seconds
    for fits in (size for size in (1, 16, 256, 1024, 4096) if size <= largest and time.perf_counter() < deadline):
        studies = [
            study.with_trials({"production": read_table(rows, [])})
            for _, rows in common.resampled(fits).groupby("copy")
        ]
        began = time.perf_counter()
        converged = sum(infer(studies, PRECISIONS[0], lambda inference: not inference.main.posterior.problems(1000)))
        print(f"{fits} fits: {time.perf_counter() - began:.1f} s, {converged} converged", flush=True)
        began, right = time.perf_counter(), vectorised_baseline(study, fits)
        print(
            f"  plain NumPyro: {time.perf_counter() - began:.1f} s, {right} with every chain in the right mode",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
