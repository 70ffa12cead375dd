"""Runs the rushc that is installed with the package."""

import os
import shutil
import subprocess
import sysconfig

from safetensors.torch import load_file, save_file

RUSHC = shutil.which("rushc", path=sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"])


def rushc(*words, text=None, status=0):
    assert RUSHC, "rushc is missing"
    done = subprocess.run([RUSHC, *map(str, words)], input=text, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert not (status and done.stdout)
    return done.stderr if status else done.stdout


def run_as_text(graph, tensors, folder, *options):
    save_file(tensors, folder / "in.safetensors")
    files = ("-i", folder / "in.safetensors", "-o", folder / "out.safetensors")
    rushc("run", "-", *files, *options, text=str(graph))
    return load_file(folder / "out.safetensors")
