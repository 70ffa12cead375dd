"""Writes docs/warnings.md. Each exit that ends the driver without a program has a section."""

from __future__ import annotations

from pathlib import Path

from rushlight._core import Exit
from rushlight._driver._states import ENDS_IN_PYTHON

PAGE = Path(__file__).with_name("warnings.md")

# A heading, what the user should know, and rows of (words in the warning, cause, fix).
Section = tuple[str, str, list[tuple[str, str, str]]]

OF_EXITS: dict[Exit, Section] = {
    Exit.REFUSED: (
        "It cannot be captured",
        "The warning ends with the cause, and often with the way round.",
        [
            (
                "which looks at its frames",
                "`eval`, `exec`, a debugger or a frame's `f_locals` beside tensor work; so too a "
                "class definition or a class pattern",
                "Move it into a function without tensor work.",
            ),
            (
                "needs Python in code that C calls",
                "A generator that needs Python and has much tensor work, under C code such as "
                "`sum`",
                "Write a plain `for`.",
            ),
            (
                "that has a __del__ or weak references",
                "Letting go of an older object with `__del__`, or of any while using weak "
                "references",
                "Do it outside.",
            ),
            (
                "as Python where",
                "A call into Python under `saved_tensors_hooks`, or in an `__exit__` that an "
                "exception has reached",
                "Move it out of there.",
            ),
            (
                "which cannot be made again",
                "A call into Python while the function holds a C object that it has made",
                "Make that object under `rushlight.wrap`.",
            ),
            (
                "cannot repeat its dropout",
                "Training a packed RNN with dropout on a GPU without cuDNN",
                "Use single layers with `nn.Dropout` between them.",
            ),
            (
                "resizes a tensor in place",
                "Resizing a tensor that is older than the call, as an `out=` of another size does",
                "Give `out` its size beforehand.",
            ),
            (
                "inside a function transform",
                "A call into Python there, a custom `Function`, or a function that is left to "
                "PyTorch whole, such as `svdvals`",
                "Move it out of the transform.",
            ),
            (
                "it is called under a torch mode",
                "A transform around the compiled function, `functionalize`, `linearize`, a "
                "tracer, or any torch mode but a default device",
                "Compile the transform instead. The others have no fix.",
            ),
            (
                "under anomaly detection",
                "Gradients under anomaly detection",
                "Turn it off once it has served.",
            ),
            (
                "it backpropagates through a graph that is older",
                "A `backward()` inside that reaches history from before the call; so too one that "
                "reaches a hook on an `AccumulateGrad` node, or runs under the caller's "
                "`saved_tensors_hooks`",
                "Return the loss.",
            ),
            (
                "tensors with gradients, in its results or its",
                "A long list of tensors with gradients that is returned, or that a variable holds "
                "at a call into Python",
                "Make and stack it in a function of its own.",
            ),
            (
                "it saves other tensors than eager",
                "Several results with gradients, or unused work, inside the caller's `checkpoint`",
                "Pass `fullgraph=True`.",
            ),
            (
                "rushlight.limits.",
                "More than `limits.paths` (1,024) paths or `limits.nodes` (1,000,000) nodes. "
                "Known paths stay native",
                "See [what keeps paths apart](control-flow.md#what-keeps-paths-apart), or raise "
                "the limit.",
            ),
            (
                "too long to record with tests that do not join",
                "A long path through many tests, which other calls are unlikely to take",
                "See [what keeps paths apart](control-flow.md#what-keeps-paths-apart). If all "
                "calls take that path, pass `fullgraph=True`.",
            ),
            (
                "not enough memory",
                "Too little memory to record or compile it; 128 MiB of address space stay set "
                "aside for that case",
                "Compile a smaller part.",
            ),
            (
                "keeps another thread or a signal handler waiting",
                "Recording a loop takes seconds, and something else wants to run",
                "Pass `fullgraph=True`, which lets it wait.",
            ),
        ],
    ),
    Exit.OVERDRAWN: (
        "Its programs cost more than they save",
        "The function has spent its [budget](capture.md#the-budget). Known paths stay native.",
        [
            (
                "and is now",
                "A value that it reads keeps changing",
                "Pass it in a tensor, or use it only under `rushlight.wrap`.",
            ),
            (
                "calls keep leaving its known paths",
                "Its paths do not join",
                "`explain` says [what keeps them apart](control-flow.md#what-keeps-paths-apart).",
            ),
            (
                "nearly all its work is left to PyTorch",
                "Most of it is not native",
                "Compile the part that is, which `explain` shows.",
            ),
            (
                "checking what it reads takes longer",
                "It reads much state for little work",
                "Compile the loop around it.",
            ),
            (
                "only its start runs natively",
                "A later segment falls back",
                "Remove the cause that `RUSHLIGHT_LOGS=graph_breaks` names.",
            ),
            (
                "its backward runs on PyTorch's operators",
                "A pass that [is not compiled](capture.md#gradients)",
                "Put the `backward()` inside the compiled function.",
            ),
        ],
    ),
    Exit.RAISES: (
        "Recording it fails",
        "The recording or the program has met an error that Python then does not.",
        [
            (
                "recording it failed with",
                "Code that tells a stand-in from a real number, array or tensor",
                "Put that code under `rushlight.wrap`.",
            ),
            (
                "its native run fails a check where Python goes on",
                "A value on the edge of what an operator allows",
                "Put that operator under `rushlight.wrap`.",
            ),
        ],
    ),
    Exit.DISTURBED: (
        "It keeps being interrupted",
        "This depends on timing, and so is a warning even under `fullgraph=True`.",
        [
            (
                "threads or signals keep interrupting it",
                "A long [loop](control-flow.md#loops) that cannot hand its state to Python",
                "Split the loop over several calls.",
            ),
        ],
    ),
}
OF_THE_MACHINE: Section = (
    "The machine",
    "Each comes once in a process, and results stay right. `rushlight doctor` checks all but the "
    "last two.",
    [
        (
            "cannot run the C compiler",
            "There is no `cc`, or `CC` names none",
            'Run `pip install "rushlight[cc]"`, or install GCC or Clang.',
        ),
        (
            "instead of native kernels",
            "The compiler fails, as one does that is too old",
            "The same; and unset `CC`, which is otherwise used alone.",
        ),
        (
            "would change the results",
            "Flags such as `-ffast-math` in a script that `CC` names",
            "Take them out.",
        ),
        (
            "cannot cache its kernels",
            "A [cache folder](architecture.md#the-kernel-cache) that others may write to, or that "
            "cannot be written. This one is a `RuntimeWarning`",
            "Run `chmod go-w` on it, or set `RUSHLIGHT_CACHE_DIR`.",
        ),
        (
            "its own CUDA kernels",
            "NVRTC is missing, the driver reports an error, or draws differ from eager's",
            "Install the `nvidia-cuda-nvrtc` that suits PyTorch, if it is the first.",
        ),
        (
            "CUDA kernels for this function",
            "Its [rehearsal](cuda.md#each-new-plan-is-rehearsed) differs from eager",
            '`backend="eager"` does the same without the warning.',
        ),
    ],
)
SECTIONS = [*(OF_EXITS[exit] for exit in ENDS_IN_PYTHON), OF_THE_MACHINE]


def page() -> str:
    lines = [
        "# Warnings",
        "",
        "A function that [falls back](capture.md#what-falls-back) gives one `FallbackWarning`. "
        "Look",
        "up its words here. `python docs/list_warnings.py` writes this page.",
    ]
    for heading, remark, rows in SECTIONS:
        lines += ["", f"## {heading}", "", remark, "", "| It says | Cause | Fix |"]
        lines += ["| --- | --- | --- |", *("| `{}` | {} | {} |".format(*row) for row in rows)]
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    PAGE.write_text(page())
