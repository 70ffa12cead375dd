"""A pytest plugin that gives a CPU build of PyTorch two GPUs, built by `build` into a folder.

Rushlight itself is not told: it finds the driver's double where it would find the driver.
"""

import ctypes
import importlib
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import eager_draws
import eager_libraries
import torch

HERE = Path(__file__).parent
VERSION = "99.0"  # of CUDA, so that no real NVRTC has the double's name
driver = devices = None
stream = 0


def build(folder):
    """Returns the environment in which the plugin can be loaded."""
    home = Path(torch.__file__).parent
    root = HERE.parents[1]
    commands = {
        "libcuda.so.1": [
            "driver.cpp",
            "-O1",
            "-U_FORTIFY_SOURCE",
            f"-I{root}/include",
            f"-I{root}/src",
        ],
        "pretend_torch.so": [
            *("pretend_torch.cpp", f"-I{home}/include", f"-L{home}/lib"),
            *(f"-I{sys.prefix}/include", f"-L{sys.prefix}/lib"),  # where conda has them
            *("-ltorch_cpu", "-lc10", f"-Wl,-rpath,{home}/lib"),
        ],
        "pretend_bindings.so": [
            *("pretend_bindings.cpp", f"-I{home}/include", f"-I{sysconfig.get_path('include')}")
        ],
    }
    common = ["c++", "-std=c++20", "-w", "-shared", "-fPIC"]
    compilers = [
        subprocess.Popen([*common, *arguments, "-o", folder / name], cwd=HERE)
        for name, arguments in commands.items()
    ]
    assert not any([compiler.wait() for compiler in compilers])
    (folder / "libnvrtc.so.99").symlink_to("libcuda.so.1")
    return {
        "DOUBLE_FOLDER": folder,
        "DOUBLE_EMULATION": HERE / "emulation.hpp",
        "LD_LIBRARY_PATH": folder,
        "PYTHONPATH": os.pathsep.join(
            [str(HERE), str(folder), *filter(None, [os.getenv("PYTHONPATH")])]
        ),
    }


def pytest_configure():
    global driver, devices
    driver = ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    driver.double_last_stream.restype = ctypes.c_size_t
    devices = ctypes.CDLL("pretend_torch.so", ctypes.RTLD_GLOBAL)

    torch.version.cuda = VERSION
    vars(torch._C).pop("_cuda_isCurrentStreamCapturing", None)  # a class that only raises
    importlib.import_module("pretend_bindings").extend(torch._C, torch.cuda)
    torch.cuda.graphs._cuda_isCurrentStreamCapturing = torch._C._cuda_isCurrentStreamCapturing
    torch._C._cuda_getCurrentRawStream = lambda index: stream
    torch.cuda._initialized = True
    torch.cuda.default_generators = tuple(torch.Generator(f"cuda:{index}") for index in range(2))
    eager_draws.register()
    eager_libraries.register()
