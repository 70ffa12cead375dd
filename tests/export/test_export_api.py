"""The C API of exported programs, called through ctypes. Two of them share one library."""

import ctypes
import random
import subprocess
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

import rushlight

VERSION_1 = Path(__file__).parents[1] / "data" / "weights_version_1.safetensors"
OK, BAD_WEIGHTS, BAD_ARGUMENT, UNTAKEN_BRANCH, CHECK_FAILED = range(5)


class Walker(nn.Module):
    def __init__(self):
        super().__init__()
        self.gains = nn.Parameter(torch.tensor([1.0, 2.0, 3.0]))
        self.register_buffer("position", torch.zeros(2))
        self.own = torch.Generator().manual_seed(1)
        self.calls = 0

    def forward(self, x, gear):
        self.calls += 1
        self.position += torch.rand(2, generator=self.own) + torch.randn(2) + random.gauss(0, 1)
        y = x * self.gains[gear[None]] + self.position
        if y.max() > 1000:
            y = -y
        return y, self.calls


def kept(scale=1.0):
    """The program of VERSION_1, which was saved with a scale of 1 and the seeds 7 and 8."""
    layer = nn.Linear(2, 2)
    layer.weight.data = scale * torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    layer.bias.data = scale * torch.tensor([0.5, -0.5])
    calls = int(10 * scale)

    def step(x, gear):
        nonlocal calls
        calls += 1
        return layer(x) * gear + torch.randn(2) + random.random(), calls

    return step


def struct(**members):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(members.items())})


Rows = struct(data=ctypes.POINTER(ctypes.c_float), sizes=ctypes.c_int64 * 2)
Arguments = struct(x=Rows, gear=ctypes.c_void_p)
Results = struct(y=Rows, calls=ctypes.c_int64)
Sizes = ctypes.c_int64 * 12
Array = struct(
    data=ctypes.c_void_p, dtype=ctypes.c_char_p, rank=ctypes.c_int, sizes=Sizes, strides=Sizes
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    calls = [(torch.ones(rows, 2), torch.tensor(1)) for rows in (2, 3, 4)]
    torch.manual_seed(0)
    random.seed(0)
    rushlight.export(Walker(), calls, folder, name="walker")
    rushlight.export(kept(scale=2.0), calls, folder, name="kept")
    command = "cc -std=c11 -Wall -Werror -shared -fPIC walker.c kept.c -lm -o both.so"
    subprocess.run(command.split(), cwd=folder, check=True)
    return folder


class Instance:
    def __init__(self, folder, name="walker", weights=None):
        self.library, self.name = ctypes.CDLL(str(folder / "both.so")), name
        self.error, self.handle = ctypes.create_string_buffer(512), ctypes.c_void_p(1)
        self.results = Results()
        weights = folder / f"{name}.safetensors" if weights is None else weights
        if isinstance(weights, bytes):
            given = "new_from_memory", weights, ctypes.c_size_t(len(weights))
        else:
            given = "new", bytes(weights)
        self.status = self.use(*given, ctypes.byref(self.handle), self.error)

    def __del__(self):
        self.use("free", self.handle)

    def use(self, function, *arguments):
        return getattr(self.library, f"{self.name}_{function}")(*arguments)

    @property
    def message(self):
        return self.error.value.decode()

    def seed(self, seed):
        self.use("seed", self.handle, ctypes.c_uint64(seed))

    def attempt(self, x, gear=1):
        rows = (
            x
            if isinstance(x, Rows)
            else Rows(ctypes.cast(x.data_ptr(), Rows._fields_[0][1]), x.shape)
        )
        index = ctypes.c_int64(gear)
        arguments = ctypes.byref(Arguments(rows, ctypes.addressof(index)))
        return self.use("call", self.handle, arguments, ctypes.byref(self.results), self.error)

    def __call__(self, x, gear=1):
        assert self.attempt(x, gear) == OK, self.message
        rows, columns = self.results.y.sizes
        y = torch.tensor(self.results.y.data[: rows * columns]).view(rows, columns)
        return y, self.results.calls

    def state(self, name):
        array = Array()
        status = self.use("state", self.handle, name, ctypes.byref(array), self.error)
        return array if status == OK else status


def seeded_walker(seed, own_seed):
    walker = Walker()
    walker.own.manual_seed(own_seed)
    torch.manual_seed(seed)
    random.seed(seed)
    return walker


def assert_follows(instance, eager, sizes=(2, 9, 50)):
    for rows in sizes:
        x = torch.arange(2.0 * rows).view(rows, 2)
        torch.testing.assert_close(instance(x, 2), eager(x, torch.tensor(2)))


def test_only_the_api_is_visible_to_the_linker(folder):
    listing = subprocess.run(
        ["nm", "-D", "--defined-only", folder / "both.so"], capture_output=True
    )
    names = {line.split()[-1] for line in listing.stdout.decode().splitlines()}
    functions = "new new_from_memory free call seed seed_generator state".split()
    wanted = {f"{name}_{function}" for name in ("walker", "kept") for function in functions}
    assert {name for name in names if not name.startswith("_")} == wanted


def test_instances_are_independent_and_begin_where_the_export_did(folder):
    first, second = Instance(folder), Instance(folder)
    assert_follows(first, seeded_walker(0, own_seed=1))
    assert_follows(second, seeded_walker(0, own_seed=1))


@pytest.mark.parametrize("seed", [0, 42, 2**32 + 5, 2**64 - 1])
def test_a_seed_gives_the_streams_of_pytorch_and_python(folder, seed):
    instance = Instance(folder)
    eager = seeded_walker(0, own_seed=1)
    assert_follows(instance, eager, sizes=[2])  # which leaves gauss() a spare value
    instance.seed(seed)
    seeded_walker(seed, 0)
    eager.own.manual_seed(seed)
    assert_follows(instance, eager)


def test_one_generator_is_seeded_by_its_name(folder):
    instance = Instance(folder)
    seed = ctypes.c_uint64(9)
    assert instance.use("seed_generator", instance.handle, b"own", seed, None) == OK
    assert_follows(instance, seeded_walker(0, own_seed=9))
    status = instance.use("seed_generator", instance.handle, b"calls", seed, instance.error)
    assert (status, instance.message) == (BAD_ARGUMENT, "walker has no generator named 'calls'")


@pytest.mark.parametrize(
    ("x", "gear", "status", "message"),
    [
        (torch.full((2, 2), 5000.0), 1, UNTAKEN_BRANCH, "took this side: {branch},"),
        (torch.ones(2, 3), 1, BAD_ARGUMENT, "'x' as it is now: f32[2, 3]"),
        (Rows(None, (2, 2)), 1, BAD_ARGUMENT, "'x' is NULL"),
        (Rows(None, (-2, 2)), 1, BAD_ARGUMENT, "negative or too large"),
        (Rows(None, (2**62, 2)), 1, BAD_ARGUMENT, "negative or too large"),
        (torch.ones(2, 2), 3, CHECK_FAILED, "near {indexing}, the function would raise"),
    ],
)
def test_a_failed_call_leaves_everything_as_it_was(folder, x, gear, status, message):
    instance, eager = Instance(folder), seeded_walker(0, own_seed=1)
    assert_follows(instance, eager, sizes=[3])
    results = bytes(instance.results), instance.results.y.data[:6]
    assert instance.attempt(x, gear) == status
    line = Walker.forward.__code__.co_firstlineno
    lines = {
        "indexing": f"test_export_api.py:{line + 3}",
        "branch": f"test_export_api.py:{line + 4}",
    }
    assert message.format(**lines) in instance.message
    assert (bytes(instance.results), instance.results.y.data[:6]) == results
    assert_follows(instance, eager)


def test_a_result_may_be_the_next_argument(folder):
    instance, eager = Instance(folder), seeded_walker(0, own_seed=1)
    y, _ = instance(torch.ones(3, 2))
    eager(torch.ones(3, 2), torch.tensor(1))
    previous = Rows.from_buffer_copy(instance.results.y)
    torch.testing.assert_close(instance(previous), eager(y, torch.tensor(1)))


def test_state_is_read_and_written_by_name(folder):
    instance, eager = Instance(folder), seeded_walker(0, own_seed=1)
    position, calls = instance.state(b"position"), instance.state(b"calls")
    assert (position.dtype, position.sizes[: position.rank]) == (b"f32", [2])
    assert (calls.dtype, calls.rank) == (b"i64", 0)
    ctypes.c_float.from_address(position.data).value = eager.position[0] = 7
    ctypes.c_int64.from_address(calls.data).value = eager.calls = 100
    assert_follows(instance, eager)
    assert instance.state(b"missing") == BAD_ARGUMENT

    overlapping = Rows(ctypes.cast(position.data, Rows._fields_[0][1]), (2, 2))
    assert instance.attempt(overlapping) == BAD_ARGUMENT
    assert "'x' shares memory" in instance.message


def rewritten(path, tensors=(), **notes):
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() | {f"rushlight.{key}": text for key, text in notes.items()}
    changed = safetensors.torch.load_file(path) | dict(tensors)
    return safetensors.torch.save({k: v for k, v in changed.items() if v is not None}, metadata)


def test_weights_may_be_replaced_with_the_safetensors_package(folder):
    eager = seeded_walker(0, own_seed=1)
    eager.gains.data = torch.tensor([5.0, 6.0, 7.0])
    weights = rewritten(folder / "walker.safetensors", {"gains": eager.gains.data})
    assert_follows(Instance(folder, weights=weights), eager)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.read_bytes()[:-1], "truncated"),
        (lambda path: b"", "truncated"),
        (lambda path: path.with_name("missing"), "No such file"),
        (lambda path: path.with_name("walker.h"), "walker.h: not a safetensors file"),
        (lambda path: path.with_name("kept.safetensors"), "belongs to 'kept', not to 'walker'"),
        (lambda path: safetensors.torch.save({}), "lacks the notes"),
        (lambda path: rewritten(path, version="2"), "version 2, and this program reads version 1"),
        (lambda path: rewritten(path, fingerprint="0"), "another export of 'walker'"),
        (lambda path: rewritten(path, {"position": None}), "lacks 'position'"),
        (lambda path: rewritten(path, {"gains": torch.ones(4)}), "f32[4] where the program needs"),
        (lambda path: rewritten(path, {"gains": torch.ones(3).int()}), "'gains' is i32[3]"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(folder, damage, message):
    instance = Instance(folder, weights=damage(folder / "walker.safetensors"))
    assert (instance.status, instance.handle.value) == (BAD_WEIGHTS, None)
    assert message in instance.message


def test_a_weights_file_of_version_1_still_opens(folder):
    instance, eager = Instance(folder, "kept", VERSION_1), kept()
    assert instance.status == OK, instance.message
    torch.manual_seed(7)
    random.seed(8)
    assert_follows(instance, eager)


def test_lists_that_loops_fill_and_a_recursion_are_exported(tmp_path):
    offsets = [torch.full((3,), k % 3.0) for k in range(400)]

    def halve(x, depth):
        if x.sum() > 1000:
            return x
        return halve(halve(x, depth - 1), depth - 1) if depth else (x + 1) % 7

    def function(x):
        for offset in offsets:
            x = (x + offset).abs() % 7
        return [(row + 1, row.sum()) for row in x.repeat(40, 1)], halve(x, 4)

    rushlight.export(function, [(torch.ones(3),)], tmp_path)
    assert "result_0_39_1" in (tmp_path / "function.h").read_text()
    names = safetensors.torch.load_file(tmp_path / "function.safetensors")
    assert sum("offsets" in name for name in names) == len(offsets)
