"""Attention that skips the padding beyond the longest sequence of each batch.

The slice bound is a tensor, so the sizes depend on the data. One program serves every length.
"""

import torch
import torch.nn.functional as F

import rushlight

BATCH, PADDED_LENGTH, WIDTH = 4, 128, 32


def attend(tokens: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    longest = lengths.max()
    tokens = tokens[:, :longest]
    padding = torch.arange(tokens.shape[1]) >= lengths[:, None]
    scores = tokens @ tokens.transpose(1, 2) / WIDTH**0.5
    weights = F.softmax(scores.masked_fill(padding[:, None, :], -torch.inf), dim=-1)
    return weights @ tokens


def main() -> None:
    torch.manual_seed(0)
    compiled = rushlight.compile(attend, fullgraph=True)

    seen = set()
    for _ in range(100):
        tokens = torch.randn(BATCH, PADDED_LENGTH, WIDTH)
        lengths = torch.randint(2, PADDED_LENGTH, (BATCH,))
        result = compiled(tokens, lengths)
        torch.testing.assert_close(result, attend(tokens, lengths))
        seen.add(result.shape[1])

    print(f"{len(seen)} different lengths, as in eager")
    print(rushlight.stats(compiled))


if __name__ == "__main__":
    main()
