import pytest
from cuda_on_host.host_build import build_stand_in, runtime


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    if not (runtime("libasan.so") and runtime("libubsan.so")):
        pytest.skip("needs Linux and g++, with its address and undefined-behaviour sanitizers")
    return build_stand_in(tmp_path_factory.mktemp("stand_in"))
