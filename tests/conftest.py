import os
import signal
from pathlib import Path

import pytest
import tqdm

pytest.register_assert_rewrite("helpers")


@pytest.fixture(scope="session", autouse=True)
def support_for_child_processes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).with_name("support")), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """All tests share one cache. It starts cold, unless RUSHLIGHT_CACHE_DIR names a warm one."""
    with pytest.MonkeyPatch.context() as patch:
        if "RUSHLIGHT_CACHE_DIR" not in os.environ:
            patch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(autouse=True)
def no_bystanders_are_left(monkeypatch):
    """A thread or a handler makes a loop commit when it wants to run, and so changes how often
    later tests record. tqdm starts a thread, and a DataLoader a handler that `cc` sets off."""
    monkeypatch.setattr(tqdm.tqdm, "monitor_interval", 0)
    handler = signal.getsignal(signal.SIGCHLD)
    yield
    signal.signal(signal.SIGCHLD, handler)
