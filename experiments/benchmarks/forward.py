"""The chapter's S2 in rsa_jax and in memo (the package memo-lang, which this script alone needs).

usage: python -m experiments.benchmarks.forward
"""

import json
import time
import timeit

import jax
import jax.numpy as jnp
import numpy as np
from memo import memo

import rsa_jax as rsa
from experiments import common

jax.config.update("jax_enable_x64", True)
KNOWN = json.loads((common.HERE.parent / "tests/fixtures/indirect_speech.json").read_text())
THETA = jnp.array([KNOWN["semantics"][word] for word in KNOWN["utterances"]])
U, S, PHI = jnp.arange(8), jnp.arange(4), jnp.array(KNOWN["phi_grid"], float)


@jax.jit
def meaning(u, s):
    return THETA[u, s]


@memo
def literal[u: U, s: S]():
    listener: knows(u, s)
    listener: chooses(t in S, wpp=meaning(u, t))
    return Pr[listener.t == s]


@memo
def S1[s: S, phi: PHI, u: U](alpha):
    speaker: knows(s, phi)
    speaker: chooses(
        u in U,
        wpp=exp(
            alpha
            * (
                phi * log(literal[u, s]())
                + (1 - phi) * imagine[listener : knows(u), listener : chooses(t in S, wpp=meaning(u, t)), E[listener.t]]
                - 0.35 * (u > 3)
            )
        ),
    )
    return Pr[speaker.u == u]


@memo
def L1[u: U, s: S, phi: PHI](alpha):
    listener: thinks[
        speaker : given(s in S, wpp=1),
        speaker : given(phi in PHI, wpp=1),
        speaker : chooses(u in U, wpp=S1[s, phi, u](alpha)),
    ]
    listener: observes[speaker.u] is u
    listener: knows(s, phi)
    return listener[Pr[speaker.s == s and speaker.phi == phi]]


def with_memo(alpha):
    """S2's last step is plain JAX, which favours memo."""
    joint = L1(alpha)
    utility = 0.35 * jnp.log(joint.sum(2)).T + 0.05 * joint.sum(2) @ S + 0.6 * jnp.log(joint.sum(1)[:, 10])
    return jax.nn.softmax(alpha * (utility - 0.35 * (U > 3)))


def with_rsa_jax(alpha):
    cost = 0.35 * alpha * (U > 3)
    stakes = rsa.stakes(rsa.literal_listener(THETA), S, alpha, 1.0, cost)
    average = rsa.average_speaker(stakes, rsa.phi_grid(PHI))
    listener, presentational = (
        rsa.listener(average),
        rsa.presentational_utility(rsa.polite_speaker(stakes, rsa.phi_goal(0.5)), average),
    )
    omega = {"informational": 0.35, "social": 0.05, "presentational": 0.6}
    return jnp.exp(
        rsa.self_presenting_speaker(listener, omega, alpha, rsa.social_utility(listener, S, 1.0), presentational, cost)
    )


if __name__ == "__main__":
    for settings in (1, 10_000):
        alphas = jnp.linspace(4.0, 8.0, settings)
        for function in (with_memo, with_rsa_jax):
            compiled, began = jax.jit(jax.vmap(function)), time.perf_counter()
            np.testing.assert_allclose(compiled(alphas)[0, 0], KNOWN["S2"][0]["p"], atol=1e-9)
            first = time.perf_counter() - began
            later = min(timeit.repeat(lambda f=compiled, a=alphas: f(a).block_until_ready(), number=1, repeat=30))
            print(f"{settings:,} settings, {function.__name__}: first call {first:.2f} s, later {later * 1e3:.3f} ms")
