import sys

import pytest
import torch

from rushlight._driver import _cuda


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a CUDA GPU, or the pretended one")
    config.addinivalue_line("markers", "real_gpu: needs what the pretended GPU cannot show")


def pytest_collection_modifyitems(items):
    if "pretend_gpu" in sys.modules:
        items[:] = [item for item in items if not item.get_closest_marker("real_gpu")]


@pytest.fixture(autouse=True)
def on_a_gpu(monkeypatch):
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU; tests/runtime/test_cuda.py runs it on a pretended one")
    monkeypatch.setattr(_cuda, "failure", None)
