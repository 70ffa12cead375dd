import os
from pathlib import Path

import pytest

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
