"""Other libraries' own code, compiled whole and unchanged."""

import random

import numpy as np
import pytest
import torch
from torch import nn

import rushlight


def agree(job):
    """Runs the job in eager and compiled, from the same seeds. Returns the compiled function."""
    compiled, outcomes = [], []

    def compile(function):
        compiled.append(rushlight.compile(function, fullgraph=True))
        return compiled[0]

    for engine in (lambda function: function, compile):
        torch.manual_seed(0), random.seed(0), np.random.seed(0)
        outcomes.append((job(engine), torch.rand(1), np.random.rand(), random.random()))
    torch.testing.assert_close(outcomes[1], outcomes[0], rtol=1e-3, atol=1e-4)
    assert rushlight.stats(compiled[0]).kernels
    return compiled[0]


def test_gymnasium():
    gym = pytest.importorskip("gymnasium")

    def job(compile):
        env, policy = gym.make("MountainCarContinuous-v0"), nn.Linear(2, 1)

        @compile
        @torch.no_grad()
        def episode(seed):
            state, total = env.reset(seed=seed)[0], 0.0
            for _ in range(50):
                action = policy(torch.as_tensor(state)).tanh() + 0.1 * torch.randn(1)
                state, reward, *_ = env.step(action.numpy())
                total += reward
            return state, float(total)

        return [episode(seed) for seed in range(3)]

    calls = rushlight.stats(agree(job)).host_ops
    names = sorted(name.rpartition(".")[2] for name in calls)
    assert names == ["reset"]  # which seeds a new generator


def test_stable_baselines():
    baselines = pytest.importorskip("stable_baselines3")

    def job(compile):
        agent = baselines.A2C("MlpPolicy", "Acrobot-v1", seed=0, device="cpu")
        compile(agent.learn)(30)
        return [weight.detach() for weight in agent.policy.parameters()]

    agree(job)


def test_pyro():
    pyro = pytest.importorskip("pyro")
    flips = torch.tensor([1.0, 0, 1, 1, 0, 1])

    def model():
        bias = pyro.sample("bias", pyro.distributions.Normal(0.0, 2.0))
        with pyro.plate("flips", len(flips)):
            pyro.sample("seen", pyro.distributions.Bernoulli(logits=bias), obs=flips)

    def job(compile):
        pyro.clear_param_store()
        guide = pyro.infer.autoguide.AutoNormal(model)
        svi = pyro.infer.SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), pyro.infer.Trace_ELBO())
        step = compile(svi.step)
        return [step() for _ in range(20)]

    assert rushlight.stats(agree(job)).recordings < 15


def test_transformers():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(
        vocab_size=64, n_embd=16, n_layer=1, n_head=2, eos_token_id=1, bos_token_id=1
    )

    def job(compile):
        generate = compile(transformers.GPT2LMHeadModel(config).eval().generate)
        prompt = torch.tensor([[5, 9, 3]])
        settings = {"max_new_tokens": 4, "do_sample": True, "pad_token_id": 0}
        return [
            generate(prompt, attention_mask=torch.ones_like(prompt), **settings) for _ in range(2)
        ]

    agree(job)
