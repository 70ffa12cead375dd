"""What `export` writes, what it refuses, and that it leaves the user's things as they were."""

import os
import random
import re
import runpy
import shutil
import subprocess
import types
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import export_cases as cases
import rushlight
from helpers import Snapshot, assert_same_rows

ROOT = Path(__file__).parents[2]
STRICT = ["-std=c11", "-Wall", "-Werror"]
SANITIZED = ["-O2", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
COMPILERS = [name for name in ("gcc", "clang") if shutil.which(name)]
long = pytest.mark.skipif(
    os.environ.get("RUSH_LONG_TESTS", "0") == "0", reason="set RUSH_LONG_TESTS=1"
)


def export_case(build, folder):
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    return rushlight.export(*build(), folder, name="case")


def run_example(folder, *flags, compiler="cc", **environment):
    command = [compiler, *STRICT, *flags, "case.c", "case_example.c", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    return run_again(folder, **environment)


def run_again(folder, **environment):
    environment = {**os.environ, **environment}
    return subprocess.run(["./a.out"], cwd=folder, env=environment, capture_output=True, text=True)


def assert_passes(done):
    assert done.returncode == 0, done.stderr
    assert f"{cases.CALLS} of {cases.CALLS} calls agree" in done.stdout


@pytest.fixture(scope="module")
def routines(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routines")
    export_case(lambda: cases.together([*cases.ROUTINES.values(), cases.training_step]), folder)
    return folder


# The exported programs against eager.


def test_every_kind_of_state_agrees_with_eager_under_asan(tmp_path):
    export_case(lambda: cases.together(cases.STATE.values()), tmp_path)
    assert_passes(run_example(tmp_path, "-fsanitize=address"))


def test_every_routine_agrees_with_eager_on_two_threads(routines):
    # OpenMP prints a line for each thread of the first team that it starts.
    shown = {"OMP_DISPLAY_AFFINITY": "true", "OMP_AFFINITY_FORMAT": "thread %n of %N"}
    done = run_example(routines, "-march=native", "-fopenmp", OMP_NUM_THREADS="2", **shown)
    assert_passes(done)
    assert "thread 1 of 2" in done.stdout + done.stderr


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("target", ["x86-64", "x86-64-v3", "x86-64-v4"])
def test_the_source_is_free_of_warnings_at_every_width(routines, compiler, target):
    if os.uname().machine != "x86_64":
        pytest.skip("these targets are x86's")
    command = [compiler, *STRICT, "-Wextra", f"-march={target}", "-fsyntax-only", "case.c"]
    subprocess.run(command, cwd=routines, check=True)


@long
@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("flags", [["-O2"], ["-O2", "-march=native", "-std=gnu11"], SANITIZED])
@pytest.mark.parametrize("name", [*cases.STATE, *cases.ROUTINES])
def test_each_case_on_its_own(name, flags, compiler, tmp_path):
    export_case({**cases.STATE, **cases.ROUTINES}[name], tmp_path)
    assert_passes(run_example(tmp_path, *flags, compiler=compiler))


def test_the_agent_example_plays_eagers_game(capsys):
    runpy.run_path(str(ROOT / "examples" / "export_agent.py"), run_name="__main__")
    assert "60 moves in C, as in eager" in capsys.readouterr().out


def test_hostile_names_stay_text_and_a_wrong_result_fails_the_example(tmp_path):
    keys = [
        '*/ "\\',
        "int",
        "errno",
        "9 lives",
        "a-b",
        "a_b",
        "??/\n#error",
        "é\0",
        "",
        "V_ADD_F32",
    ]
    model = nn.ParameterDict({'w*/"%s\\\n': torch.ones(2)})
    source = "def step(double, EOF):\n    x = double * next(iter(model.values()))\n"
    source += "    return {k: x + EOF[k] if x[0] > 0 else x for k in keys} | {'said': keys[0]}"
    scope = {"keys": keys, "model": model}
    exec(compile(source, str(tmp_path / 'a*/b"*\n??/ \\.py'), "exec"), scope)
    calls = [(torch.ones(2), dict.fromkeys(keys, k)) for k in range(cases.CALLS)]
    rushlight.export(scope["step"], calls, tmp_path, name="case")
    assert_passes(run_example(tmp_path))

    path = tmp_path / "case_example.safetensors"
    saved = safetensors.torch.load_file(path)
    saved["4/wanted/int_"] = saved["4/wanted/int_"] + torch.tensor([0, 0.01])
    with safetensors.safe_open(path, "pt") as file:
        notes = file.metadata()
    path.write_bytes(safetensors.torch.save(saved, notes))
    done = run_again(tmp_path)
    assert done.returncode == 1
    assert "call 4: element 1 of wanted/int_ is 5 where eager has 5.01" in done.stderr


# The files.


def test_only_the_routines_in_use_are_carried(routines, tmp_path):
    rushlight.export(lambda x: x + 1, [(torch.ones(3),)], tmp_path, name="case")
    small, large = ((folder / "case.c").read_text() for folder in (tmp_path, routines))
    for name in ("rush_matmul", "rush_convolution", "rush_attention", "rush_draw_normal"):
        assert f"rush_status {name}(" in large
        assert f"rush_status {name}(" not in small
    matmul = (ROOT / "src" / "kernels" / "matmul.c").read_text()
    assert matmul[matmul.index("/* Costs are counted") :][:200] in large


def test_the_tables_have_every_member_that_a_run_reads(routines):
    """A member that the runtime has newly come to read would otherwise be silently zero."""
    runtime = (routines / "case.c").read_text().partition("/* The kernels")[0]
    runtime = re.sub(r"/\*.*?\*/", "", runtime, flags=re.S)
    printed = set(re.findall(r"\w+", (ROOT / "src" / "export" / "tables.c").read_text()))
    missing = set()
    names = "program graph block plan step band chain launch pointer kernel node link slot event"
    for name in names.split():
        body = runtime.partition(f"}} rush_{name};")[0].rpartition("{")[2]
        members = re.findall(r"(\w+)(?:\[\w*\])?[,;]", body)
        read = set(re.findall(rf"{name}\)?(?:->|\.)(\w+)", runtime))
        missing |= {f"{name}.{member}" for member in read.intersection(members) - printed}
    # Export has no devices, host calls or tuning, and a run fills in the rest for itself.
    assert missing == {
        *("program.device", "program.spare", "program.revision", "step.host_results"),
        *("step.choice", "band.choice", "program.hot_work"),
    }


def test_the_weights_are_the_modules_state_dict(tmp_path):
    model = nn.Sequential(nn.Linear(3, 4), nn.Sequential(nn.LayerNorm(4), nn.PReLU()))
    done = rushlight.export(rushlight.compile(model), [(torch.ones(2, 3),)], tmp_path / "a" / "b")
    suffixes = [".c", ".h", "_example.c", ".safetensors", "_example.safetensors"]
    assert done.files == [tmp_path / "a" / "b" / f"sequential{suffix}" for suffix in suffixes]
    assert sorted(done.files) == sorted(done.files[0].parent.iterdir())
    torch.testing.assert_close(safetensors.torch.load_file(done.files[3]), model.state_dict())


def test_the_header_names_the_leaves_and_says_which_sizes_are_free(tmp_path):
    export_case(cases.nested_arguments, tmp_path)
    header = (tmp_path / "case.h").read_text()
    for line in (
        "struct { const float *data; int64_t sizes[2]; } batch_rows; /* f32[any, 3] */",
        "double batch_scale;",
        "int64_t extras_pair_right;",
        "struct { float *data; int64_t sizes[1]; } extras_written; /* f32[2], which the call",
        "const char *mode;",
        "struct { const int64_t *data; int64_t sizes[1]; } top_indices; /* i64[3] */",
    ):
        assert line in header
    assert "nothing" not in header


def test_an_export_is_repeatable(tmp_path):
    first, second = (export_case(cases.python_draws, tmp_path / name) for name in "ab")
    assert [f.read_bytes() for f in first.files] == [f.read_bytes() for f in second.files]


def test_untaken_sides_are_listed_with_the_users_lines(tmp_path):
    own = types.SimpleNamespace(last=None)

    def step(x, limit, flag):
        if limit > 3:
            x = x * 2
        if limit < 9:
            x = x * 3
        previous, own.last = own.last, x.sum()
        if x.sum() > 100:
            x = -x
        return x if flag and previous is None else x + 1

    done = rushlight.export(step, [(torch.ones(2), 5, True)], tmp_path)
    first = step.__code__.co_firstlineno
    sides = {(side.line - first, side.condition) for side in done.untaken}
    assert {side.file for side in done.untaken} == {__file__}
    assert {line for line, _ in sides} == {0, 1, 3, 6}
    assert (0, "where flag is False as the call begins") in sides
    assert (0, "where own.last is a computed tensor as the call begins") in sides
    assert any(line == 1 and "limit" in condition for line, condition in sides)
    assert "if x.sum() > 100:" in str(done)
    assert f"test_export.py:{first + 6}: where" in (tmp_path / "step.h").read_text()

    both = [(torch.ones(2),), (torch.ones(2) * 1000,)]
    assert not rushlight.export(lambda x: -x if x.sum() > 100 else x, both, tmp_path).untaken


# The user's things.


@pytest.mark.parametrize("build", [*cases.STATE.values(), cases.training_step])
def test_export_leaves_state_arguments_and_generators_as_they_were(build, tmp_path):
    def results(exports):
        torch.manual_seed(0)
        random.seed(0)
        np.random.seed(0)
        step, calls = build()
        if exports:
            rushlight.export(step, calls, tmp_path)
        return [Snapshot((step(*call), call)).rows for call in calls]

    for number, pair in enumerate(zip(results(exports=True), results(exports=False), strict=True)):
        assert_same_rows(*pair, exact=True, step=number)


def counting(ending):
    """A function that has changed its state by the time that `ending` is reached."""
    own = types.SimpleNamespace(count=0, total=torch.zeros(3), log=[], queue=[], other=[1])

    def step(x, last):
        own.count += 1
        own.total += torch.rand(3)
        return ending(own, x) if last else x

    return own, step, [(torch.ones(3), False), (torch.ones(3), True)]


def swap_lists(own, x):
    own.queue, own.other = own.other, own.queue


REFUSALS = {
    r"linalg_qr.* at .*test_export.py:{line} is a call": lambda _, x: torch.linalg.qr(x[None]),
    r"test_export.py:{line}: it calls abs as Python": lambda _, x: WRAPPED(x),
    r"test_export.py:{line}: it calls print as Python": lambda _, x: print(end=""),
    r"cannot be captured at .*test_export.py:{line}": lambda _, x: os.urandom(1),
    r"draw at .*test_export.py:{line} is made by NumPy": lambda _, x: np.random.rand(),
    r"test_export.py:{line}: it calls numpy.median": lambda _, x: np.median(x.numpy()),
    r"example 1 raises IndexError": lambda _, x: x[7],
    r"appends to own.log": lambda own, x: own.log.append(x),
    r"moves an object that changes to own.": swap_lists,
    r"its 'result' is a dtype": lambda _, x: x.dtype,
    r"'result' has one type, dtype or rank on one path": lambda _, x: x.long(),
}
WRAPPED = rushlight.wrap(abs)


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_names_its_cause_and_changes_nothing(cause, tmp_path):
    own, step, calls = counting(REFUSALS[cause])
    generator = torch.get_rng_state()
    with pytest.raises(rushlight.ExportError) as raised:
        rushlight.export(step, calls, tmp_path / "new")
    raised.match(cause.format(line=REFUSALS[cause].__code__.co_firstlineno))
    assert (own.count, own.total.tolist(), own.total._version) == (0, [0, 0, 0], 0)
    assert (own.log, own.queue, own.other) == ([], [], [1])
    assert torch.equal(torch.get_rng_state(), generator)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("calls", "name", "error", "cause"),
    [
        ([], "f", ValueError, "at least one example"),
        ([torch.ones(1)], "f", TypeError, "a tuple of arguments"),
        ([(1,), (1, 2)], "f", rushlight.ExportError, "which arguments they pass"),
        ([([1],), ([1, 2],)], "f", rushlight.ExportError, "example 1 nests"),
        ([(1,), (1.5,)], "f", rushlight.ExportError, "'x' is a Python int in example 0 and a"),
        ([({"a": 1},)], "f", rushlight.ExportError, "changes a list, dict or object among"),
        ([(1,)], "../f", ValueError, "cannot begin the names of a C API"),
        ([(1,)], "", ValueError, "cannot begin the names of a C API"),
        ([(1,)], "rush_x", ValueError, "is taken"),
    ],
)
def test_bad_requests_are_refused(calls, name, error, cause, tmp_path):
    def fill(x):
        x["b"] = 2

    with pytest.raises(error, match=cause):
        rushlight.export(fill, calls, tmp_path, name=name)
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_earlier_export(tmp_path, monkeypatch):
    rushlight.export(lambda x: x + 1, [{"x": torch.ones(3)}], tmp_path, name="f")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    write = Path.write_bytes

    def write_until_full(path, contents):
        if path.suffix == ".safetensors":
            raise OSError("No space left on device")
        return write(path, contents)

    monkeypatch.setattr(Path, "write_bytes", write_until_full)
    for folder in (tmp_path, tmp_path / "new" / "deeper"):
        with pytest.raises(OSError, match="No space"):
            rushlight.export(lambda x: x * 2, [(torch.ones(4),)], folder, name="f")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


FOREIGN_FILES = [
    ("f.c", b"/* mine */\nint main(void) { return 0; }\n"),
    ("f.h", b""),
    ("f_example.c", b"\xff\xfe"),
    ("f.safetensors", safetensors.torch.save({"weight": torch.ones(2)})),
    ("f.safetensors", safetensors.torch.save({"rushlight.version": torch.ones(2)}, {"a": "b"})),
    ("f_example.safetensors", b"a checkpoint in another format"),
    ("f_example.safetensors", (2).to_bytes(8, "little") + b"[]"),
]


@pytest.mark.parametrize("name, contents", FOREIGN_FILES, ids=range(len(FOREIGN_FILES)))
def test_a_file_that_is_not_from_an_export_is_left_alone(name, contents, tmp_path):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(FileExistsError, match=f"did not write.*{name}"):
        rushlight.export(lambda x: x + 1, [(torch.ones(3),)], tmp_path, name="f")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {name: contents}


def test_an_earlier_export_is_replaced(tmp_path):
    shutil.copy(ROOT / "tests/data/weights_version_1.safetensors", tmp_path / "f.safetensors")
    for size in (3, 4):
        rushlight.export(lambda x: x + 1, [(torch.ones(size),)], tmp_path, name="f")
    saved = safetensors.torch.load_file(tmp_path / "f_example.safetensors")
    assert saved["0/given/x"].shape == (4,)


def test_the_next_export_removes_what_a_killed_one_has_left(tmp_path):
    def export():
        rushlight.export(lambda x: x + 1, [(torch.ones(3),)], tmp_path, name="f")

    if not (child := os.fork()):
        os.replace = lambda *_: os._exit(0)
        torch.set_num_threads(1)
        export()
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert [path.name[:11] for path in tmp_path.iterdir()] == [".rushlight-"]
    (tmp_path / ".rushlight-notes").mkdir()
    export()
    assert [path.name for path in tmp_path.glob(".*")] == [".rushlight-notes"]
