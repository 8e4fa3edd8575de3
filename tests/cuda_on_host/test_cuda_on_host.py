"""The CUDA sources, unchanged, pass the kernels' tests on the host under the sanitizers."""

import pytest
from cuda_on_host.host_build import CSRC, HERE, ORDERS, build_module, in_parallel, run_pytest

pytestmark = pytest.mark.cuda_on_host

# Slow cases that are about indices rather than the order of threads run in one order each.
LEFT_OUT = {
    "ascending": "strides_over_the_grid or test_ranked_kernels or no_thread_more",
    "descending": "large_tables",
}
LARGEST = "None-1100 or 3-1100 or regularizer_strides"
TESTS = "tests/kernels", str(HERE / "cuda_only_cases.py")


@pytest.fixture(scope="module")
def built(stand_in, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    # probe.cu only asks the driver about the card.
    kernels = [path.name for path in CSRC.glob("cuda/*.cu") if path.name != "probe.cu"]
    build_module(folder, stand_in, CSRC, kernels)
    return folder


@pytest.fixture(scope="module")
def runs(built):
    def run(order):
        return run_pytest(built, order, *TESTS, "-k", f"not ({LEFT_OUT[order]} or {LARGEST})")

    return dict(zip(ORDERS, in_parallel(run, ORDERS), strict=True))


@pytest.mark.parametrize("order", ORDERS)
def test_kernels_pass_with_threads_in_each_order(runs, order):
    assert runs[order].returncode == 0, runs[order].stdout


@pytest.mark.slow
def test_the_largest_cases_pass(built):
    run = run_pytest(built, "ascending", *TESTS, "-k", LARGEST)
    assert run.returncode == 0, run.stdout
