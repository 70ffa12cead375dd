"""CUDA without a GPU: tests/cuda runs on a pretended one, and NVIDIA's tools check what it made."""

import ctypes
import itertools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import rushlight
from helpers import run_python
from rushc_command import rushc
from rushlight._driver._cuda import find_nvrtc

ROOT = Path(__file__).parents[2]
CUDA_TESTS = ROOT / "tests/cuda"
sys.path.append(str(CUDA_TESTS))
import eager_draws  # noqa: E402
import pretend_gpu  # noqa: E402

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")

# Counter, key and result, from the known-answer tests of Random123.
PHILOX_VECTORS = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Runs tests/cuda on the pretended GPU, and gives every source that went to its NVRTC."""
    if torch.version.cuda or torch.version.hip:
        pytest.skip("only a CPU build of PyTorch can be given a pretended GPU")
    folder = tmp_path_factory.mktemp("gpu")
    environment = pretend_gpu.build(folder) | {"RUSHLIGHT_CACHE_DIR": folder / "cache"}
    printed = run_python("-m", "pytest", "-p", "pretend_gpu", "-qrs", CUDA_TESTS, **environment)
    assert "passed" in printed and "pretended" not in printed, printed
    return [path.read_text() for path in sorted(folder.glob("*.cu"))]


@pytest.fixture(scope="module")
def nvrtc():
    try:
        library = ctypes.CDLL(find_nvrtc("13"))
    except OSError:
        pytest.skip("NVRTC 13 is not installed: pip install nvidia-cuda-nvrtc")

    def compile(source, architecture, product):
        program, size = ctypes.c_void_p(), ctypes.c_size_t()
        library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"all.cu", 0, None, None)
        option = ctypes.c_char_p(f"--gpu-architecture={architecture}".encode())
        failed = library.nvrtcCompileProgram(program, 1, ctypes.byref(option))
        product = "ProgramLog" if failed else product
        getattr(library, f"nvrtcGet{product}Size")(program, ctypes.byref(size))
        made = ctypes.create_string_buffer(size.value)
        getattr(library, f"nvrtcGet{product}")(program, made)
        library.nvrtcDestroyProgram(ctypes.byref(program))
        assert not failed, made.value.decode()
        return made.raw

    return compile


def parts_of(sources):
    """The prelude, and each distinct kernel by its name."""
    prelude = sources[0][: sources[0].index("\nKERNEL ")]
    kernels = itertools.chain(*(source.split("\nKERNEL ")[1:] for source in sources))
    return prelude, {text.partition("(")[0]: f"\nKERNEL {text}" for text in kernels}


def test_on_a_pretended_gpu(sources):
    assert len(parts_of(sources)[1]) > 100


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_every_kernel_compiles(sources, nvrtc, architecture):
    prelude, kernels = parts_of(sources)
    cubin = nvrtc(prelude + "".join(kernels.values()), architecture, "CUBIN")
    assert cubin.startswith(b"\x7fELF") and all(name.encode() in cubin for name in kernels)


def test_no_product_is_contracted_and_normals_use_curands_instructions(sources, nvrtc):
    prelude, kernels = parts_of(sources)
    kernel = "\nKERNEL f(f32 *x) { x[0] = op_add(op_mul(x[1], x[2]), x[3]); }"
    plain = nvrtc(prelude + kernel, "compute_80", "PTX").decode()
    assert "mul.rn.f32" in plain and "add.rn.f32" in plain and "fma" not in plain
    kernel = next(text for text in kernels.values() if "op_rough_cos" in text)
    normal = nvrtc(prelude + kernel, "compute_80", "PTX").decode()
    assert {"sin.approx.f32", "cos.approx.f32", "sqrt.rn.f32"} <= set(re.findall(r"\S+", normal))


def test_the_declarations_are_the_toolkits():
    roots = [*(Path(root, "nvidia/cu13") for root in sys.path), Path("/usr/local/cuda")]
    headers = [
        next((root / "include" for root in roots if (root / "include" / name).is_file()), None)
        for name in ("cuda.h", "nvrtc.h")
    ]
    if not all(headers):
        pytest.skip("needs cuda.h and nvrtc.h: pip install nvidia-cuda-runtime nvidia-cuda-nvrtc")
    folders = [f"-I{folder}" for folder in (*headers, ROOT / "include", ROOT / "src")]
    command = ["c++", "-std=c++17", "-fsyntax-only", *folders, CUDA_TESTS / "prototypes.cpp"]
    subprocess.run(command, check=True)


def test_philox_gives_its_published_vectors(tmp_path):
    (tmp_path / "philox.cpp").write_text(
        '#include "cuda/device/types.h"\n#include "cuda/device/philox.h"\n'
        'extern "C" philox_words run(u64 *x) { return philox(x[2], x[0], x[1]); }'
    )
    options = ["-shared", "-fPIC", f"-I{ROOT}/src", "-include", CUDA_TESTS / "emulation.hpp"]
    subprocess.run(["c++", *options, "philox.cpp", "-o", "philox.so"], cwd=tmp_path, check=True)

    class Words(ctypes.Structure):
        _fields_ = [("at", ctypes.c_uint32 * 4)]

    run = ctypes.CDLL(tmp_path / "philox.so").run
    run.restype = Words
    for counter, key, words in PHILOX_VECTORS:
        assert tuple(run((ctypes.c_uint32 * 6)(*counter, *key)).at) == words
        assert tuple(eager_draws.philox(counter, key)) == words


def emitted():
    def step(x, weight):
        y = (x @ weight).half().softmax(1).to(torch.float8_e4m3fn).float()
        return y[y > 0.1] + torch.rand(())

    graph = rushlight.trace(step, torch.ones(3, 4), torch.ones(4, 5))
    return rushc("emit", "-", "--target", "cuda", text=str(graph))


def test_rushc_prints_a_graph_for_nvrtc(nvrtc):
    source = emitted()
    assert "is no kernel: matmul" in source and "take_place(flag" in source
    assert b"block" in nvrtc(source, "sm_90", "CUBIN")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_rushc_prints_a_graph_for_nvcc(tmp_path):
    (tmp_path / "graph.cu").write_text(emitted())
    subprocess.run(["nvcc", "-cubin", "-arch=sm_80", "graph.cu"], cwd=tmp_path, check=True)
    assert b"block" in (tmp_path / "graph.cubin").read_bytes()
