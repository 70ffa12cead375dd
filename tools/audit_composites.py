"""Lists PyTorch's composite operators and backward formulas that a dispatch mode cannot follow.

It reads the calls out of the machine code of libtorch_cpu.so (x86-64, with binutils), and prints
each function that can reach a tensor's memory without dispatching, or that asks whether a mode is
active. Run it on a new PyTorch before adding to DECOMPOSED in python/rushlight/_transparent.py.
It cannot see a call through a pointer, so tests/generated/test_random_calls.py must agree.
"""

import collections
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

LIBRARY = Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"
FINDINGS = {
    "touches memory": r"data_ptr|::accessor|TensorMaker|TensorIterator\w*::build|DispatchStubImpl",
    "asks for a mode": r"dispatch_mode_enabled",
}
# Error messages print tensors, and resizing an `out` dispatches whenever a mode is active.
IRRELEVANT = re.compile(r"c10::|^std::|torch::jit|at::print|resize_output|scalar_tensor_static")
COMPOSITE = re.compile(r"wrapper_CompositeImplicitAutograd_(\w+)")
FORMULA = re.compile(r"torch::autograd::generated::(\w+?)(?:::apply|_apply_functional)\(")
Calls = dict[str, set[str]]


def output_of(*command: str) -> str:
    return subprocess.run([*command, LIBRARY], capture_output=True, text=True, check=True).stdout


def read_calls() -> Calls:
    symbols = re.findall(r"^(\w+) [tTwW] (.*?)(?: \[clone .*)?$", output_of("nm", "-C"), re.M)
    starts = np.array(sorted({int(address, 16) for address, _ in symbols}))
    stubs = output_of("objdump", "-Cd", "-j.plt", "-j.plt.got", "-j.plt.sec")
    symbols += re.findall(r"^(\w+) <(.*)@plt>:", stubs, re.M)
    names = {int(address, 16): name for address, name in symbols}
    section = re.findall(r"\.text\s+(\w+)\s+(\w+)\s+\w+\s+(\w+)", output_of("objdump", "-h"))
    size, start, offset = (int(number, 16) for number in section[0])
    code = np.fromfile(LIBRARY, np.uint8, size, offset=offset)
    places = np.nonzero(code[:-5] | 1 == 0xE9)[0]  # a call or a jump, if it lands on a function
    distances = np.stack([code[places + k] for k in (1, 2, 3, 4)], 1).view("<i4")[:, 0]
    targets = start + places + 5 + distances
    lands = np.isin(targets, list(names))
    callers = starts[np.searchsorted(starts, start + places[lands], "right") - 1]
    calls: Calls = collections.defaultdict(set)
    for caller, target in zip(callers.tolist(), targets[lands].tolist(), strict=True):
        calls[names[caller]].add(names[target])
    return calls


def short(function: str) -> str:
    return function.replace("(anonymous namespace)::", "").partition("(")[0]


def composite_kernels(calls: Calls) -> dict[str, str]:
    """The dispatcher's entry at::_ops::NAME_OVERLOAD leads to the wrapper of OVERLOAD_NAME."""
    for function in list(calls):
        if match := COMPOSITE.search(function):
            calls[f"kernel {match[1]}"] |= calls[function]
    kernels = {}
    for qualified in torch._C._dispatch_get_all_op_names():
        name, _, overload = qualified.removeprefix("aten::").partition(".")
        if (kernel := f"kernel {overload}_{name}") in calls:
            kernels[f"{name}_{overload}" if overload else name] = kernel
    return kernels


def reached_from(root: str, calls: Calls, kernels: dict[str, str]) -> Iterator[tuple[str, str]]:
    seen, pending = {root}, collections.deque([root])
    while pending:
        caller = pending.popleft()
        for callee in sorted(calls.get(caller, ())):
            yield caller, callee
            entry = re.match(r"at::_ops::(\w+)::", callee)
            inner = kernels.get(entry[1]) if entry else callee
            if inner and inner not in seen and not IRRELEVANT.search(short(inner)):
                seen.add(inner)
                pending.append(inner)


def main() -> None:
    calls = read_calls()
    kernels = composite_kernels(calls)
    formulas = [(match[1], name) for name in calls if (match := FORMULA.match(name))]
    for finding, pattern in FINDINGS.items():
        places = collections.defaultdict(set)
        for label, root in (*kernels.items(), *formulas):
            for caller, callee in reached_from(root, calls, kernels):
                if re.search(pattern, short(callee)):
                    places[short(caller)].add(label)
                    break
        for place, labels in sorted(places.items()):
            print(f"{place} {finding}, for {' '.join(sorted(labels))}")


if __name__ == "__main__":
    main()
