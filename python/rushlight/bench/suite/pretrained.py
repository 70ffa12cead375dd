"""Published models, which are downloaded from Hugging Face. `--pretrained` runs them."""

from __future__ import annotations

import importlib
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rushlight.bench.suite import Workload

_SENTENCE = "The river had risen in the night, and by morning the lower meadow was under water. "


def _load(kind: str, name: str, batch_size: int, length: int) -> tuple[Any, Tensor]:
    transformers = importlib.import_module("transformers")
    tokens = transformers.AutoTokenizer.from_pretrained(name)(8 * _SENTENCE)["input_ids"]
    model = getattr(transformers, kind).from_pretrained(name).eval()
    return model, torch.tensor([tokens[:length]] * batch_size)


class DecodingStep(nn.Module):
    """From a token and each layer's keys and values, to the logits and the longer ones."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.cache_type = importlib.import_module("transformers").DynamicCache

    def forward(self, tokens: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = self.cache_type()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(input_ids=tokens, past_key_values=cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def bench_distilgpt2_decode(device: str = "cpu", batch_size: int = 1) -> Workload:
    """The step that follows a prompt of 64 tokens."""
    model, tokens = _load("AutoModelForCausalLM", "distilbert/distilgpt2", batch_size, 65)
    step, tokens = DecodingStep(model).to(device), tokens.to(device)
    with torch.no_grad():
        past = [part.contiguous() for part in step(tokens[:, :-1])[1:]]
    return step, [(tokens[:, -1:].contiguous(), *past)]


class SentenceEmbedding(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        states = self.model(input_ids=tokens, attention_mask=mask).last_hidden_state
        weights = mask.unsqueeze(2).to(states.dtype)
        return functional.normalize((states * weights).sum(1) / weights.sum(1))


def bench_minilm_embedding(device: str = "cpu", batch_size: int = 1) -> Workload:
    """The embedding of a text of 28 tokens, padded to 32."""
    model, tokens = _load("AutoModel", "sentence-transformers/all-MiniLM-L6-v2", batch_size, 32)
    mask = (torch.arange(32) < 28).long().repeat(batch_size, 1)
    return SentenceEmbedding(model).to(device), [(tokens.to(device), mask.to(device))]
