"""A listener who does not know whether the speaker's "some" means "some but not all"."""

import jax.numpy as jnp
import numpy as np
from jax import Array

import rsa_jax
from fitting.models import Agent, Family, Parameter, Setup


def speakers(lexicons: Array, alpha: Array) -> Array:
    return jnp.stack([rsa_jax.speaker(rsa_jax.literal_listener(each), alpha) for each in lexicons])


def L1(speakers: Array, strengthened: Array) -> Array:
    belief = rsa_jax.log(jnp.stack([1 - strengthened, strengthened]))
    return rsa_jax.listener(rsa_jax.logsumexp(speakers + belief[:, None, None], 0))


def family(setup: Setup) -> Family:
    count = np.array(setup.states)
    none, every = count == 0, count == count.max()
    return Family(
        axes={"state": setup.states, "utterance": setup.utterances},
        parameters={"alpha": Parameter("LogNormal(1, 1)"), "strengthened": Parameter("Beta(1, 1)", "unit")},
        constants={"lexicons": np.array([[none, ~none, every], [none, ~none & ~every, every]], float)},
        steps={"speakers": speakers, "L1": L1},
        agents=[Agent("L1", given=["utterance"], asks="state")],
    )
