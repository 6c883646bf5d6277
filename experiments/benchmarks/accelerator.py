"""Checks and timings for a GPU or TPU. It ends within eight minutes, and prints each figure as soon as it has it.

usage: python -m experiments.benchmarks.accelerator [PART...]
Each part is a process of its own, with empty caches. A part that runs out of time is reported as unfinished.

    batch=FITS, cores=FITS          `rsa-jax batch` on resampled copies of Yoon 2020: on the device, or the CPU
    numpyro=FITS                    as many fits by vectorised NumPyro
    recover=DATASETS                `rsa-jax recover` on Yoon 2020's design
    people=COUNT, people_cores=COUNT    one fit with participant effects
    float64, float32                the textbook's listener and Yoon 2020, against their references
    encoder                         stories a second
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import timeit

import jax
import numpy as np
import pandas as pd

import fitting
import rsa_jax as rsa
from experiments import common

SECONDS = 480
DEFAULT_PARTS = ["batch=128", "batch=1000", "cores=128", "recover=1000", "float32", "numpyro=128"]


def check(precision):
    from fitting.analysis.contrasts import element_draws

    known = json.loads((common.HERE.parent / "tests/fixtures/white_lies.json").read_text())
    with jax.enable_x64(precision == "float64"):
        literal = rsa.literal_listener(np.array(list(known["semantics"].values())))
        stakes = rsa.stakes(literal, np.array(known["states"]), known["alpha"], known["lambda"])
        listener = np.exp(rsa.listener(rsa.average_speaker(stakes, rsa.phi_grid(known["phi_grid"]))))
    error = np.abs(listener - list(known["L1_state"].values())).max()
    fit = fitting.fit(common.STUDY_A, precision=precision, lanes=32, progress=False)
    means, sds = common.deviations(element_draws(fit), common.REFERENCE_A)
    off = abs(fit.log_evidence - common.EVIDENCE_A)
    assert error < (1e-9 if precision == "float64" else 1e-4) and means.max() < 0.25 and sds.max() < 0.15 and off < 0.5
    assert fit.trusted
    return f"off by: chapter {error:.1g}, means {means.max():.2f} sd, sds {sds.max():.0%}, evidence {off:.2f}"


def vectorised_baseline(fits):
    """Plain NUTS with four chains a fit, all on one data set, which favours it."""
    from numpyro.infer import MCMC, NUTS

    with jax.enable_x64(jax.default_backend() != "tpu"):
        mcmc = MCMC(
            NUTS(fitting.numpyro_model(common.STUDY_A)),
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
    from rsa_jax.principles.transformer import Architecture, Layer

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


def many_people(count, device):
    """Yoon 2020's design, in which each person has one trial in each cell, with ω varying over people."""
    cells = common.production_counts().drop_duplicates(["goal", "state"]).assign(count=1)
    trials = pd.DataFrame({"participant": range(count)}).merge(cells, "cross")
    varying = {"parameters": {"omega": {"by": "goal", "varies": "participant"}}}
    design = fitting.Study.load(common.STUDY_A, tables={"production": trials}, overrides=varying)
    truth = fitting.fit(common.STUDY_A, device="cpu", progress=False)
    study = fitting.simulate(design, {"omega_sd_participant": 0.5}, posterior=truth).study
    fit = fitting.fit(study, device=device, progress=False)
    return f"{fit.headline} {fit.run['timings']}"


def command_for(part, folder, device):
    def call(function, *arguments):
        return [sys.executable, "-c", f"from {__spec__.name} import *; print({function.__name__}(*{arguments!r}))"]

    name, _, size = part.partition("=")
    device = "cpu" if name.endswith("cores") else device
    match name:
        case "batch" | "cores":
            study = common.study_with(common.resampled(int(size)), folder)
            return [*common.RSA_JAX, "batch", study, "--each", "copy", "--out", f"{folder}/out", "--device", device]
        case "recover":
            options = ["--datasets", size, "--out", f"{folder}/out", "--device", device]
            return [*common.RSA_JAX, "recover", common.STUDY_A, *options]
        case "people" | "people_cores":
            return call(many_people, int(size), device)
        case "numpyro":
            return call(vectorised_baseline, int(size))
        case "encoder":
            return call(encoder)
    return call(check, name)


def main(*parts):
    deadline = time.monotonic() + SECONDS
    # Asked of another process, because this one would keep most of the device's memory.
    asked = [sys.executable, "-c", "import jax; print(jax.default_backend(), jax.devices()[0].device_kind)"]
    device, kind = subprocess.check_output(asked, text=True).split(maxsplit=1)
    print(f"{kind.strip()} with {os.cpu_count()} cores, JAX {jax.__version__}", flush=True)
    for part in parts or DEFAULT_PARTS:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
            command, environment = command_for(part, folder, device), os.environ | {"XDG_CACHE_HOME": folder}
            began, outcome = time.monotonic(), ""
            try:
                ended = subprocess.run(command, stdout=output, stderr=output, env=environment, timeout=deadline - began)
                outcome = f", exit status {ended.returncode}" if ended.returncode else ""
            except subprocess.TimeoutExpired:
                outcome = ", unfinished"
            seconds = time.monotonic() - began
            output.seek(0)
            print(f"{part}: {seconds:.1f} s{outcome}.", *output.read().splitlines()[-1:], flush=True)
        if time.monotonic() >= deadline:
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
