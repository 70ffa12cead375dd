"""Which frames are the package's own, and what their slots are called."""

import dis
import inspect
import itertools
import os
import site
import sysconfig
import types

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_BENCHMARKS = os.path.join(PACKAGE, "bench") + os.sep
_INSTALLED = sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()
INSTALLED_FOLDERS = "<frozen", *(path + os.sep for path in _INSTALLED)
# Flags of code.
COLLECTS_ARGUMENTS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def is_own(file: str) -> bool:
    """The built-in workloads are programs like any user's."""
    return file.startswith(PACKAGE) and not file.startswith(_BENCHMARKS)


def is_installed(file: str) -> bool:
    """Whether it is a library's, or Rushlight's own in a checkout."""
    return file.startswith((*INSTALLED_FOLDERS, PACKAGE))


def variable_names(code: types.CodeType) -> tuple[str, ...]:
    """By slot."""
    cells = [name for name in code.co_cellvars if name not in code.co_varnames]
    return (*code.co_varnames, *cells, *code.co_freevars)


def takes_result_apart(frame: types.FrameType, count: int) -> bool:
    """Whether the running call's result, of so many items, is unpacked or indexed at once."""
    rest = (each for each in dis.get_instructions(frame.f_code) if each.offset > frame.f_lasti)
    first, second = itertools.islice(itertools.chain(rest, [None] * 2), 2)
    if not (first and second):
        return False
    if first.opname == "UNPACK_SEQUENCE":
        return first.arg == count
    is_index = first.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and type(first.argval) is int
    is_subscript = second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"
    return is_index and is_subscript and -count <= first.argval < count
