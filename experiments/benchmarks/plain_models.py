"""Degen 2020 and the participant fit in plain NumPyro, as a competent user would write them: baselines.

usage: python -m experiments.benchmarks.plain_models degen|participants [SEED]
The participant fit starts at the pooled fit's peak, which no user would know; otherwise it does not converge.
"""

import itertools
import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.nn import log_softmax, logsumexp
from numpyro.diagnostics import summary
from numpyro.infer import MCMC, NUTS, init_to_uniform, init_to_value

from experiments.common import SHARED

numpyro.enable_x64()
numpyro.set_host_device_count(4)


def degen():
    objects = pd.read_csv(SHARED / "data/degen2020/contexts.csv")
    said = pd.read_csv(SHARED / "data/degen2020/production.csv").value_counts(["context", "utterance"])
    phrases = list(itertools.product(["", "big", "small"], ["", "blue", "red"]))[1:]
    uses = np.array(phrases) != ""
    true_of, shown, counts = np.zeros((18, 8, 5, 2), bool), np.zeros((18, 1, 5), bool), np.zeros((18, 8))
    for at, (context, rows) in enumerate(objects.groupby("context")):
        true_of[at, :, : len(rows)] = np.array(phrases)[:, None] == rows[["size", "color"]].to_numpy()
        shown[at, 0, : len(rows)] = True
        counts[at] = [said.get((context, " ".join(phrase).strip()), 0) for phrase in phrases]
    available = ((true_of | ~uses[:, None]).all(-1) & shown).any(-1)

    def model():
        alpha = numpyro.sample("alpha", dist.Uniform(0, 40))
        fidelity = numpyro.sample("fidelity", dist.Uniform(0.5, 1).expand([2]))
        cost = numpyro.sample("cost", dist.Uniform(0, 5).expand([2]))
        worth = jnp.where(uses[:, None], jnp.where(true_of, fidelity, 1 - fidelity), 1).prod(-1)
        literal = log_softmax(jnp.where(shown, worth, -1e30))[..., 0]  # the target is listed first
        numpyro.factor("said", (counts * log_softmax(jnp.where(available, alpha * literal - uses @ cost, -1e30))).sum())

    return model, init_to_uniform


def participants():
    # With XLA's default fusions this model used over 23 GB of memory within a minute (JAX 0.12.1).
    os.environ["XLA_FLAGS"] += " --xla_cpu_experimental_ynn_fusion_type="
    sys.path.insert(0, str(SHARED / "baselines"))
    import yoon2020_arrays as known

    trials = pd.read_csv(SHARED / "data/yoon2020/production.csv")
    person, goal = pd.factorize(trials["subid"])[0], trials["goal"].map(known.GOALS.index).to_numpy()
    state = trials["true_state"].str[-1].astype(int).to_numpy()
    chosen = (
        (trials["positivity"].map({"neg": "not_", "no_neg": "yes_"}) + trials["utterance"])
        .map(known.UTTERANCES.index)
        .to_numpy()
    )

    def model():
        semantics = numpyro.sample("semantics", dist.Beta(1 + known.YES, 1 + known.NO))
        alpha = numpyro.sample("alpha", dist.LogNormal(1.0, 1.0))
        cost = known.NEGATED * numpyro.sample("cost", dist.HalfNormal(3.0))
        values = jnp.arange(4.0) * numpyro.sample("lambda", dist.LogNormal(0.0, 1.0))
        phi = numpyro.sample("phi", dist.Uniform(0, 1).expand([3]))
        omega = numpyro.sample("omega", dist.Dirichlet(jnp.ones(3)).expand([3]))
        shift = numpyro.sample("sd", dist.HalfNormal(1.0).expand([3])) * numpyro.sample(
            "z", dist.Normal().expand([203, 3])
        )
        literal = log_softmax(jnp.log(semantics))

        def speaker(phis):
            phis = phis[:, None, None]
            return log_softmax(alpha * (phis * literal.T + (1 - phis) * (jnp.exp(literal) @ values)) - cost)

        joint = logsumexp(speaker(known.PHI_NODES) + known.PHI_LOG_WEIGHTS[:, None, None], 0)
        listener, presentational = log_softmax(joint, 0), logsumexp(speaker(phi), 1) - logsumexp(joint, 0)
        own = jax.nn.softmax(jnp.log(omega)[:, None] + shift)[goal, person]
        utility = (
            own[:, :1] * listener[state]
            + own[:, 1:2] * (values @ jnp.exp(listener))
            + own[:, 2:] * presentational[goal]
        )
        numpyro.sample("chosen", dist.Categorical(logits=alpha * utility - cost), obs=chosen)

    return model, init_to_value(values=known.PEAK | {"sd": np.full(3, 0.2), "z": np.zeros((203, 3))})


if __name__ == "__main__":
    model, start = {"degen": degen, "participants": participants}[sys.argv[1]]()
    mcmc = MCMC(NUTS(model, init_strategy=start), num_warmup=1000, num_samples=1000, num_chains=4, progress_bar=False)
    mcmc.run(jax.random.key(int(sys.argv[2]) if len(sys.argv) > 2 else 0))
    draws = {name: each for name, each in jax.device_get(mcmc.get_samples(group_by_chain=True)).items() if name != "z"}
    figures = summary(draws).values()
    print(
        f"min ESS {min(each['n_eff'].min() for each in figures):.0f}, max R-hat "
        f"{max(each['r_hat'].max() for each in figures):.3f},",
        end=" ",
    )
    print(f"alpha {draws['alpha'].mean():.2f}")
