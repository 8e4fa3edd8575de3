"""What an install asks for, and which GPUs it builds for."""

import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

import fairsel_fast as fs

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

NVCC_12_0 = "sm_70 sm_75 sm_80 sm_86 sm_89 sm_90"
NVCC_13_0 = "sm_75 sm_80 sm_86 sm_89 sm_90 sm_100 sm_110 sm_120"
EVERY_FAMILY = "75-real;80-real;90-real;100-real;120"


def test_the_version_is_the_packages():
    assert PROJECT["version"] == fs.__version__


def test_the_test_extra_leaves_no_test_to_skip():
    extras = PROJECT["optional-dependencies"]
    # Spark is half a gigabyte and needs Java, so its test runs only where it has been installed.
    for name in extras.keys() - {"lint", "spark"}:
        assert set(extras[name]) <= set(extras["test"]), name


@pytest.mark.parametrize(
    ("nvcc", "nvidia_smi", "visible", "expected"),
    [
        (NVCC_13_0, "echo 9.0; echo 9.0", None, "90"),
        (NVCC_13_0, "echo 12.0; echo 8.6", "0,1", "86-real;120"),
        (NVCC_12_0, "echo 7.0; echo 8.9", None, "89"),
        (NVCC_12_0, "echo 8.6; echo 12.0", None, "75-real;80-real;90"),
        (NVCC_13_0, "echo 6.1", None, EVERY_FAMILY),
        (NVCC_13_0, "echo 9.0", "", EVERY_FAMILY),
        (NVCC_13_0, "echo 9.0", "-1", EVERY_FAMILY),
        (NVCC_13_0, "echo '[N/A]'", None, EVERY_FAMILY),
        (NVCC_13_0, "echo NVML library version: 580.9; exit 18", None, EVERY_FAMILY),
        (NVCC_13_0, None, None, EVERY_FAMILY),
    ],
)
def test_the_build_chooses_the_visible_gpus(tmp_path, nvcc, nvidia_smi, visible, expected):
    for name, script in {"nvcc": f"echo {nvcc}", "nvidia-smi": nvidia_smi}.items():
        if script:
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
    (tmp_path / "choose.cmake").write_text(
        "cmake_minimum_required(VERSION 3.24)\n"
        "set(CMAKE_CUDA_COMPILER nvcc)\n"
        f'include("{ROOT}/csrc/cuda/architectures.cmake")\n'
        'message("${architectures}")\n'
    )
    environment = os.environ | {"PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": visible}
    result = subprocess.run(
        [shutil.which("cmake") or pytest.skip("needs cmake"), "-P", tmp_path / "choose.cmake"],
        env={name: value for name, value in environment.items() if value is not None},
        capture_output=True,
        text=True,
    )
    assert result.stderr.strip() == expected
