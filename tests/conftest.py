import os
import uuid

import downloads
import pytest
import torch
from hypothesis import HealthCheck, settings

import fairsel_fast as fs
from fairsel_fast.data.text_encoder import TextEncoder
from fairsel_fast.ops import core

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

GPU_REQUIRED = os.environ.get("FAIRSEL_REQUIRE_GPU") == "1"

# Parallel workers take these files first, or one would be left with a long file at the end.
SLOWEST = (
    "cuda_on_host",
    "several_ranks",
    "training_results",
    "cli_compare",
    "distributed",
    "fams",
)


def pytest_collection_modifyitems(items):
    if "PYTEST_XDIST_WORKER" in os.environ:
        slowest = {f"test_{name}" for name in SLOWEST}
        items.sort(key=lambda item: item.path.stem not in slowest)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := fs.backend_info()["cuda_problem"]):
        pytest.skip(problem)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if GPU_REQUIRED and report.skipped and item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"FAIRSEL_REQUIRE_GPU=1 forbids this skip: {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(params=fs.backend_info()["cpu_isas"])
def isa(request):
    """Runs the test on each instruction set that this processor has."""
    default = fs.backend_info()["cpu_isa"]
    core.select_isa(request.param)
    yield request.param
    core.select_isa(default)


@pytest.fixture
def set_threads():
    default = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(default)


@pytest.fixture(autouse=True)
def embedding_cache(tmp_path_factory, monkeypatch):
    """Keeps each test out of the user's cache, and out of other tests'."""
    folder = tmp_path_factory.getbasetemp() / f"cache-{uuid.uuid4().hex}"
    monkeypatch.setenv("FAIRSEL_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    """A folder with the smallest pretrained BERT, which is fetched by name."""
    pytest.importorskip("transformers")
    encoder, folder = TextEncoder(downloads.TINY_BERT), tmp_path_factory.mktemp("bert")
    encoder.model.save_pretrained(folder)
    encoder.tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    pytest.importorskip("timm")
    return str(downloads.untrained_backbone(tmp_path_factory.mktemp("backbone")))
