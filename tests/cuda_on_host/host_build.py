"""Compiles csrc/cuda/ against the stand-in, and runs pytest on the result in another process."""

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pybind11

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CSRC = ROOT / "csrc"
STAND_IN = HERE / "stand_in"
ORDERS = ("ascending", "descending")

COMPILE = ["g++", "-std=c++17", "-fPIC", "-fvisibility=hidden", f"-I{STAND_IN}"]
# Without -flto, a __shared__ array in a header's template is a weak symbol, and gets no guards.
KERNEL_FLAGS = ["-Og", "-g1", "-flto", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# These count each thread's work, to show that ties do not leave it to one thread.
COUNTED = ("scan_ranked.cu", "shuffle_blocks.cu", "tally.cu")


def runtime(name: str) -> Path | None:
    """One of g++'s libraries, if it has it."""
    if sys.platform != "linux" or not shutil.which("g++"):
        return None
    path = Path(subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip())
    return path if path.is_absolute() else None


def in_parallel(function: Callable, items: Iterable) -> list:
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
        return list(pool.map(function, items))


def run_compiler(*arguments: str | Path) -> None:
    result = subprocess.run([*COMPILE, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def build_stand_in(folder: Path) -> None:
    """Compiles the objects that every module needs. They hold no kernel, and are not sanitized."""
    includes = [
        f"-I{path}" for path in (CSRC, pybind11.get_include(), sysconfig.get_path("include"))
    ]

    def compile_one(source: Path) -> None:
        speed = "-O0" if source.name == "bindings.cpp" else "-O2"
        output = folder / f"{source.stem}.o"
        run_compiler(speed, "-fcf-protection=none", *includes, "-c", source, "-o", output)

    in_parallel(compile_one, sorted(STAND_IN.glob("*.cpp")))


def build_module(folder: Path, stand_in: list[Path], csrc: Path, kernels: Iterable[str]) -> None:
    """Builds _cuda_on_host in `folder`, from the named files of csrc/cuda/."""

    def compile_one(name: str) -> Path:
        output = folder / f"{name}.o"
        flags = KERNEL_FLAGS + ["-fno-lto", "-fsanitize-coverage=trace-pc"] * (name in COUNTED)
        run_compiler(*flags, f"-I{csrc}", "-xc++", "-c", csrc / "cuda" / name, "-o", output)
        return output

    objects = [*stand_in, *in_parallel(compile_one, kernels)]
    link = ["-shared", "-flto=auto", "-Wl,-z,lazy,--wrap=__asan_register_globals"]
    run_compiler(*KERNEL_FLAGS, *link, *objects, "-o", folder / "_cuda_on_host.so")


def run_pytest(folder: Path, order: str, *arguments: str) -> subprocess.CompletedProcess:
    """Runs tests with CPU tensors sent to the CUDA kernels that were built in `folder`."""
    # Fresh memory holds NaN and -1 in one order, and huge numbers in the other.
    garbage = 0xFF if order == "ascending" else 0x7F
    environment = os.environ | {
        # Python does not load the C++ library, whose exceptions the sanitizer must find at start.
        "LD_PRELOAD": f"{runtime('libasan.so')} {runtime('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0:"
        f"redzone=128:quarantine_size_mb=16:max_malloc_fill_size={2**30}:malloc_fill_byte={garbage}",
        "STAND_IN_ORDER": order,
        "PYTHONPATH": os.pathsep.join(map(str, (folder, HERE, *sys.path))),
        "PYTEST_ADDOPTS": "",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    # --capture=sys lets a sanitizer's report through, as it ends the process.
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--capture=sys"]
    command += ["-p", "host_plugin", "-p", "no:cacheprovider", "-m", "not gpu and not native_only"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run([*command, *arguments], cwd=ROOT, env=environment, **streams)
