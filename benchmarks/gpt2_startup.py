"""What a 12-layer GPT-2 costs to compile and to guard. Needs `transformers`.

Run it twice with one new RUSHLIGHT_CACHE_DIR, for a cold and then a warm first call.
"""

import statistics
import time
from collections.abc import Callable

import torch
import transformers

import rushlight


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


@torch.no_grad()
def main() -> None:
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval()
    tokens = torch.randint(500, (1, 16))
    model(tokens)
    compiled = rushlight.compile(model, fullgraph=True)
    print(f"first call: {seconds(lambda: compiled(tokens)):.2f} s")

    def discard(ids: torch.Tensor) -> None:
        """Has all of the model's guards, while its arithmetic is dead code."""
        model(ids)

    guarded = rushlight.compile(discard, fullgraph=True)
    times = [seconds(lambda: guarded(tokens)) for _ in range(5000)]
    print(f"guards: {statistics.median(times) * 1e6:.1f} us a call")


if __name__ == "__main__":
    main()
