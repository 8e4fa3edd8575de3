import os

import pytest
from cuda_on_host.host_build import build_stand_in, runtime
from filelock import FileLock


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    if not (runtime("libasan.so") and runtime("libubsan.so")):
        # Without a GPU nothing else runs the CUDA kernels, so CI may not pass without this.
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("needs Linux and g++, with its address and undefined-behaviour sanitizers")
    # Parallel workers share one build, in the folder above their own.
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "stand_in"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            building = tmp_path_factory.mktemp("building")
            build_stand_in(building)
            building.rename(folder)
    return sorted(folder.glob("*.o"))
