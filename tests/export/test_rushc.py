"""What str(graph) writes, as rushc reads and runs it."""

import random
import subprocess
from pathlib import Path

import pytest
import torch
from torch import nn

import rushlight
from rushc_command import run_as_text, rushc

EXAMPLES = Path(__file__).parents[2] / "examples"


def graphs_after(fn, calls, **options):
    explain = rushlight.explain(fn, backend="reference", **options)
    return [explain(*call) for call in calls][-1].graphs


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.GELU(), nn.MaxPool2d(2))
        self.head = nn.Linear(4, 4)

    def forward(self, image):
        tokens = self.layers(image).flatten(2).transpose(1, 2)[:, None]
        mixed = nn.functional.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True)
        return self.head(mixed).softmax(-1).mT


def sampler(x):
    if random.random() < 0.5:
        x = x + torch.randn_like(x) * random.randrange(1, 5)
    picks = torch.multinomial(x.flatten().softmax(0), 3, replacement=True)
    return x[torch.randperm(len(x))], picks, x.shape[0] * 2


def selector(x):
    kept = x[x > 0]
    table = torch.tensor([0.5, -0.0, float("nan")], dtype=torch.bfloat16)
    return kept.cumsum(0), x.flip(0).topk(2).indices, x[1:, ::2], table


def updater(x):
    x[1:, 0] += x[:-1, 1]
    x.index_add_(0, torch.tensor([0, 0]), torch.ones(2, 3))
    return x.view(torch.int32) >> 1


def halver(x):
    turns = 0
    while x.abs().max() > 0.01:
        x, turns = x / 2, turns + 1
    return x, turns


def decayer(x):
    rate = x.sum().item()
    for _ in range(40):
        rate = rate * rate / (1 + rate * rate) + 0.3
    return x * rate if rate > 0.4 else x


def caller(x):
    print(x.shape[0], end="")
    return torch.unique(x.round()), torch.linalg.eigvals(x.T @ x).conj(), x.clone().sinc_()


def matrices():
    generator = torch.Generator().manual_seed(0)
    return [(torch.randn(rows, 3, generator=generator),) for rows in (4, 5, 6, 7, 5, 8, 4, 6)]


@pytest.mark.parametrize("fn", [sampler, selector, updater, halver, decayer, caller])
def test_a_recorded_graph_survives_print_parse_print(fn):
    random.seed(0)
    for graph in graphs_after(fn, matrices()):
        assert rushc("print", "-", text=str(graph)) == str(graph)


def test_a_training_step_survives_print_parse_print():
    model = Network()
    optimizer = torch.optim.AdamW(model.parameters())

    def step(image):
        optimizer.zero_grad()
        nn.functional.dropout(model(image), 0.1).square().mean().backward()
        optimizer.step()

    for graph in graphs_after(step, [(torch.randn(2, 2, 4, 4),)] * 3):
        assert rushc("print", "-", text=str(graph)) == str(graph)


@pytest.mark.parametrize("fn", [sampler, selector, updater, halver])
def test_rushc_computes_what_eager_does(fn, tmp_path):
    random.seed(0)
    graph = graphs_after(fn, matrices(), dynamic=True)[-1]
    (x,) = matrices()[2]
    got = run_as_text(graph, {"x": x}, tmp_path, "--seed", 3)
    torch.manual_seed(3), random.seed(3)
    results = fn(x)
    for k, wanted in enumerate(results if isinstance(results, tuple) else [results]):
        torch.testing.assert_close(got.pop(f"result{k}"), torch.as_tensor(wanted), equal_nan=True)
    torch.testing.assert_close(got, {"x": x} if fn is updater else {})


def test_a_module_s_weights_go_by_their_names(tmp_path):
    model, image = Network().requires_grad_(False), torch.randn(2, 2, 8, 8)
    graph = rushlight.trace(model, image)
    got = run_as_text(graph, {"image": image, **model.state_dict()}, tmp_path, "--threads", 2)
    torch.testing.assert_close(got["result0"], model(image))


def test_names_that_clash_or_need_quotes_stay_apart():
    def clash(x1, s0, nan, table):
        return x1 + s0 + nan + table['a"\n b']

    text = str(rushlight.trace(clash, *torch.ones(3, 2).clone(), {'a"\n b': torch.ones(2)}))
    assert rushc("print", "-", text=text) == text
    assert 'input "s0"' in text
    assert 'input "nan"' in text


def test_a_host_call_is_checked_and_shown_but_not_run():
    text = str(rushlight.trace(lambda x: torch.linalg.matrix_exp(x) + 1, torch.eye(2)))
    assert "1 host call" in rushc("check", "-", text=text)
    assert "# after codegen" in rushc("opt", "-", text=text)
    for command in ("run", "bench", "emit"):
        message = rushc(command, "-", text=text, status=1)
        assert "matrix_exp" in message
        assert "test_rushc.py:" in message


def test_runs_carry_their_state_on(tmp_path):
    walker = (EXAMPLES / "walker.rush").read_text()
    options = ("--set", "drift=0.5", "--calls", 30, "--backend", "reference")
    got = run_as_text(walker, {"x": torch.zeros(20)}, tmp_path, *options)
    torch.manual_seed(0)
    x = torch.zeros(20)
    for _ in range(30):
        x = x + 0.5 + torch.normal(0, 0.1, (20,))
        x = x - x.mean() if torch.rand(1).item() < 0.1 else x
    torch.testing.assert_close(got["x"], x)


def test_results_are_printed_without_an_output_file():
    text = "rush 1\nnumber n: size\n%counted: i64[n] = iota\nreturn %counted, n > 2"
    shown = rushc("run", "-", "-s", "n=3", text=text)
    assert shown == "result0: i64[3] = [0, 1, 2]\nresult1: bool[] = [true]\n"


def test_bench_makes_up_the_inputs_once_it_has_their_sizes():
    newton = EXAMPLES / "newton.rush"
    assert "--set n=N" in rushc("bench", newton, status=1)
    assert "calls    3\nmedian" in rushc("bench", newton, "--set", "n=8", "--calls", 3)


def test_emitted_c_stands_alone(tmp_path):
    files = ("-o", tmp_path / "newton.c", "--header", tmp_path / "newton.h")
    rushc("emit", "--target", "c", "--name", "newton", EXAMPLES / "newton.rush", *files)
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "newton.h"
        int main(void) {
            newton_instance *instance;
            newton_results out;
            newton_arguments in = {.squares = {(double[]){9, 2}, {2}}};
            if (newton_new(NULL, &instance, NULL)) return 1;
            if (newton_call(instance, &in, &out, NULL)) return 2;
            printf("%.6f %.6f", out.result_0.data[0], out.result_0.data[1]);
        }""")
    subprocess.run(["cc", "-std=c11", "newton.c", "main.c", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"], text=True) == "3.000000 1.414214"


def test_emitted_cuda_has_the_kernels():
    assert "op_div(" in rushc("emit", "--target", "cuda", EXAMPLES / "walker.rush")


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("frobnicate GRAPH", 2, "no command 'frobnicate'"),
        ("run", 2, "run takes one FILE"),
        ("print GRAPH --seed 1", 2, "no option --seed"),
        ("run GRAPH --calls 0", 2, "--calls takes a positive integer"),
        ("run GRAPH --backend gpu", 2, "native or reference, not 'gpu'"),
        ("opt GRAPH --pass all", 1, "simplify, schedule or codegen, not 'all'"),
        ("emit GRAPH --target rust", 1, "c or cuda, not 'rust'"),
        ("check missing.rush", 1, "missing.rush: No such file"),
        ("check .", 1, "Is a directory"),
        ("run GRAPH", 1, "input 'x' has not been given"),
        ("run GRAPH --set drift=fast", 1, "'drift' is a float, and cannot be 'fast'"),
        ("run GRAPH --set speed=1", 1, "no number called 'speed'"),
        ("run GRAPH -i GRAPH", 1, "walker.rush: "),
        ("print GRAPH -o missing/out.rush", 1, "cannot write missing/out.rush"),
    ],
)
def test_a_bad_command_names_its_cause(words, status, cause):
    words = [EXAMPLES / "walker.rush" if word == "GRAPH" else word for word in words.split()]
    assert cause in rushc(*words, status=status)


def test_a_failure_leaves_the_output_file_alone(tmp_path):
    output = tmp_path / "out"
    output.write_text("kept")
    message = rushc("run", "-", "-o", output, text="rush 1\nrequire 1 > 2\nreturn", status=1)
    assert ":2: require failed" in message
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]
