"""Small models of the `transformers` library with random weights, so nothing is downloaded."""

from __future__ import annotations

import importlib
from typing import Any

import torch
from torch import Tensor, nn

from rushlight.bench.suite import Workload

_SIZES = {"vocab_size": 2048, "hidden_size": 192, "num_hidden_layers": 3, "num_attention_heads": 6}


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Any:
        return self.model(input_ids=tokens).logits


def _workload(name: str, device: str, dtype: torch.dtype, batch_size: int, **more: Any) -> Workload:
    cls = getattr(importlib.import_module("transformers"), name)
    model = cls(cls.config_class(**_SIZES, use_cache=False, **more))
    texts = [(torch.randint(2048, (batch_size, 48), device=device),) for _ in range(2)]
    return Logits(model).to(device, dtype), texts


def bench_bert(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 1
) -> Workload:
    return _workload("BertForMaskedLM", device, dtype, batch_size, intermediate_size=768)


def bench_gpt2(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 1
) -> Workload:
    return _workload("GPT2LMHeadModel", device, dtype, batch_size, bos_token_id=0, eos_token_id=0)


def bench_llama(
    device: str = "cpu", dtype: torch.dtype = torch.float32, batch_size: int = 1
) -> Workload:
    return _workload(
        "LlamaForCausalLM", device, dtype, batch_size, intermediate_size=512, num_key_value_heads=2
    )
