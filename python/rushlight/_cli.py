"""The `rushlight` command."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from rushlight import _core
from rushlight._driver import _logs
from rushlight._inspect._doctor import doctor
from rushlight.bench._flags import add_flags
from rushlight.bench._settings import UsageError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def _cache(flags: argparse.Namespace) -> int:
    """Touches only what src/codegen/cache.c has named, since the folder may hold other things."""
    name = _core.toolchain()[2]
    if not name:
        raise UsageError("there is no cache: set RUSHLIGHT_CACHE_DIR or HOME")
    folder = Path(name)
    kernels = list(folder.glob(f"rush_{'[0-9a-f]' * 32}.so"))
    # The kernels of one library are hard links to it.
    libraries = {about.st_ino: about.st_size for about in (file.lstat() for file in kernels)}
    contents = f"{len(kernels)} kernels, {sum(libraries.values()) / 1e6:.1f} MB"
    if flags.action == "info":
        print(f"{folder}: {contents}")
        return 0
    for file in kernels:
        file.unlink(missing_ok=True)
    print(f"{folder}: removed {contents}")
    return 0


def _bench(flags: argparse.Namespace) -> int:
    from rushlight.bench._command import bench

    # A workload's process is in a session of its own, so ours must unwind in order to end it.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    return bench(flags)


def _parser() -> _Parser:
    parser = _Parser(prog="rushlight", description="Measure Rushlight and look after its cache.")
    parser.add_argument("--version", action="version", version=f"rushlight {_core.VERSION}")
    commands = parser.add_subparsers(required=True, metavar="{bench,cache,doctor}")
    bench = commands.add_parser("bench", help="measure speed or accuracy against eager PyTorch")
    add_flags(bench)
    bench.set_defaults(run=_bench)
    cache = commands.add_parser("cache", help="show or empty the cache of compiled kernels")
    cache.add_argument("action", choices=("info", "clear"))
    cache.set_defaults(run=_cache)
    checks = commands.add_parser("doctor", help="check the compiler, the CPU and this PyTorch")
    checks.set_defaults(run=lambda _: doctor())
    return parser


def _check_environment() -> None:
    try:
        _logs.enabled()
    except ValueError as error:
        raise UsageError(str(error)) from None


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        flags = _parser().parse_args(arguments)
        _check_environment()
        return int(flags.run(flags))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (UsageError, OSError) as error:
        print(f"rushlight: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("rushlight: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
