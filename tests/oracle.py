"""The equations by naive enumeration, in loops over plain probabilities. It shares no code with the product."""

import math

import numpy as np


def normalised(weights):
    weights = np.array(weights, float)
    return weights / weights.sum() if weights.sum() else weights


def times_log(weight, probability):
    return 0.0 if weight == 0 else weight * math.log(probability) if probability > 0 else -math.inf


def softmax(utilities):
    best = max(utilities)
    return normalised([0.0 if each == -math.inf else math.exp(each - best) for each in utilities])


def L0(semantics, prior):
    return np.array([normalised([truth * p for truth, p in zip(row, prior, strict=True)]) for row in semantics])


def S1(listener, values, alpha, lambda_, cost, informing, pleasing):
    def utility(state, utterance):
        belief = listener[utterance]
        if not belief.any():
            return -math.inf
        return (
            times_log(alpha * informing, belief[state])
            + alpha * pleasing * lambda_ * (belief @ values)
            - cost[utterance]
        )

    return np.array([softmax([utility(s, u) for u in range(len(listener))]) for s in range(len(values))])


def L1(speakers, masses, prior):
    """[utterance, state, goal]"""
    states, utterances = speakers[0].shape
    return np.array(
        [
            normalised(
                [
                    [speaker[s, u] * prior[s] * mass for speaker, mass in zip(speakers, masses, strict=True)]
                    for s in range(states)
                ]
            )
            for u in range(utterances)
        ]
    )


def S2(joint, goal, values, alpha, lambda_, cost, omega):
    def utility(state, utterance):
        belief = joint[utterance]
        if not belief.any():
            return -math.inf
        informational = times_log(alpha * omega[0], belief[state].sum())
        presentational = times_log(alpha * omega[2], belief[:, goal].sum())
        return informational + alpha * omega[1] * lambda_ * (belief.sum(1) @ values) + presentational - cost[utterance]

    return np.array([softmax([utility(s, u) for u in range(len(joint))]) for s in range(len(values))])
