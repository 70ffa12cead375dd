"""The states of random generators."""

import random
from typing import Any

import torch


def generator_state(generator: Any) -> Any:
    """Of PyTorch's, Python's or NumPy's, as a value that `==` compares."""
    if isinstance(generator, random.Random):
        return generator.getstate()
    state = generator.get_state()
    return state.tolist() if isinstance(state, torch.Tensor) else state
