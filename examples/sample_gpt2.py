"""Samples from DistilGPT-2, and gets the tokens that eager gets from the same seed.

It needs `pip install transformers`, and downloads the model (350 MB) when it is first run.
"""

from collections.abc import Callable

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import rushlight

MODEL = "distilbert/distilgpt2"
PROMPT = "The lighthouse keeper lit a candle and"


def sample(extend: Callable[[torch.Tensor], torch.Tensor], tokens: torch.Tensor) -> torch.Tensor:
    torch.manual_seed(0)
    with torch.no_grad():
        for _ in range(30):
            tokens = extend(tokens)
    return tokens


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()

    def extend(tokens: torch.Tensor) -> torch.Tensor:
        logits = model(tokens, use_cache=False, logits_to_keep=1).logits[:, -1]
        likeliest, candidates = logits.topk(40)
        choice = torch.multinomial((likeliest / 0.8).softmax(-1), 1)
        return torch.cat([tokens, candidates.gather(1, choice)], dim=1)

    compiled = rushlight.compile(extend, fullgraph=True)
    prompt = tokenizer(PROMPT, return_tensors="pt").input_ids
    tokens = sample(compiled, prompt)

    assert torch.equal(tokens, sample(extend, prompt))
    print(tokenizer.decode(tokens[0]))
    print(f"{tokens.shape[1] - prompt.shape[1]} tokens, as in eager")
    print(rushlight.stats(compiled))


if __name__ == "__main__":
    main()
