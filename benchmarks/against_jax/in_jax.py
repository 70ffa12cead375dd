"""The same jobs rewritten for JAX. Each builder gives a function of a random key."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random


def network(inputs, outputs):
    uniform, widths = np.random.default_rng(0).uniform, (inputs, 32, 32, outputs)
    return [
        tuple(np.float32(uniform(-1, 1, shape) / math.sqrt(a)) for shape in ((a, b), b))
        for a, b in itertools.pairwise(widths)
    ]


def apply(layers, x):
    for weight, bias in layers[:-1]:
        x = jnp.tanh(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def pendulums(count, steps):
    policy = network(3, 1)

    def step(state, noise):
        angle, speed = state
        observation = jnp.stack([jnp.cos(angle), jnp.sin(angle), speed], 1)
        action = (apply(policy, observation)[:, 0] + 0.3 * noise).clip(-2, 2)
        speed = (speed + 0.75 * jnp.sin(angle) + 0.15 * action).clip(-8, 8)
        angle = angle + 0.05 * speed
        return (angle, speed), (observation, action, jnp.cos(angle) - 0.1 * speed**2)

    def rollout(key):
        first, second = random.split(key)
        start = random.uniform(first, (count,)) * math.tau, jnp.zeros(count)
        return lax.scan(step, start, random.normal(second, (steps, count)))[1]

    return rollout


def interest_rates(paths, steps):
    levels = np.linspace(0.02, 0.05, steps, dtype=np.float32)

    def step(rate, given):
        level, noise = given
        rate = rate + 0.01 * (level - rate) + 0.01 * jnp.sqrt(abs(rate)) * noise
        return rate, rate

    def simulate(key):
        start = jnp.full(paths, 0.03, jnp.float32)
        return lax.scan(step, start, (levels, random.normal(key, (steps, paths))))[1]

    return simulate


def epidemic(people):
    changes = jnp.array([[-1.0, 1.0], [0.0, -1.0]])

    def event(carried):
        state, time, key = carried
        key, used = random.split(key)
        wait, pick = random.uniform(used, (2,))
        rates = jnp.stack([3 * state[0] * state[1] / people, state[1]])
        change = changes[(pick * rates.sum() >= rates[0]).astype(int)]
        return state + change, time - jnp.log(1 - wait) / rates.sum(), key

    def simulate(key):
        start = jnp.array([people - 50.0, 50.0]), 0.0, key
        return lax.while_loop(lambda carried: carried[0][1] > 0, event, start)[:2]

    return simulate


def random_walk_sampler(draws):
    def log_density(x):
        return -((1 - x[0]) ** 2) - 5 * (x[1] - x[0] ** 2) ** 2

    def step(x, given):
        noise, chance = given
        proposal = x + 0.5 * noise
        x = jnp.where(jnp.log(chance) < log_density(proposal) - log_density(x), proposal, x)
        return x, x

    def sample(key):
        first, second = random.split(key)
        given = random.normal(first, (draws, 2)), random.uniform(second, (draws,))
        return lax.scan(step, jnp.zeros(2), given)[1]

    return sample


def oscillator(end):
    def slope(y):
        return jnp.stack([y[1], 2 * (1 - y[0] ** 2) * y[1] - y[0]])

    def attempt(carried):
        y, time, step = carried
        first = slope(y)
        second = slope(y + step * first)
        error = abs(0.5 * step * (second - first)).max() / 1e-3
        y = jnp.where(error <= 1, y + 0.5 * step * (first + second), y)
        time = jnp.where(error <= 1, time + step, time)
        return y, time, step * jnp.minimum(2.0, 0.9 / jnp.sqrt(error + 1e-9))

    def solve(_):
        start = jnp.array([2.0, 0.0]), jnp.float32(0), jnp.float32(0.1)
        return lax.while_loop(lambda carried: carried[1] < end, attempt, start)[0]

    return solve


def minibatch_epochs(rows, epochs):
    layers, x = network(8, 1), jnp.asarray(np.random.randn(rows, 8), jnp.float32)
    y = jnp.sin(x).sum(1, keepdims=True)

    def update(learner, batch):
        weights, momenta = learner
        loss, slopes = jax.value_and_grad(lambda w: ((apply(w, x[batch]) - y[batch]) ** 2).mean())(
            weights
        )
        momenta = jax.tree.map(lambda m, g: 0.9 * m + g, momenta, slopes)
        return (jax.tree.map(lambda w, m: w - 0.01 * m, weights, momenta), momenta), loss

    def epoch(learner, key):
        return lax.scan(update, learner, random.permutation(key, rows).reshape(-1, 32))

    def train(key):
        start = layers, jax.tree.map(jnp.zeros_like, layers)
        return lax.scan(epoch, start, random.split(key, epochs))

    return train
