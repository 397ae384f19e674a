"""The CUDA driver that tests run on: the double, or with DCD_TEST_DRIVER=real the machine's."""

import ctypes
import functools
import os
from pathlib import Path

import pytest

from support.build import BUILD

DOUBLE = BUILD / "tests/cuda/double"
UCX_SHIM = BUILD / "tests/cuda/ucx"
IS_REAL = os.environ.get("DCD_TEST_DRIVER") == "real"
UNDER_MPS = os.environ.get("DCD_TEST_MPS") == "1"  # scripts/gpu-check runs every test both ways

needs_cuda = pytest.mark.skipif(
    not (BUILD / "tests/cuda/scenario").exists(), reason="this build has no CUDA support"
)
needs_double = pytest.mark.skipif(IS_REAL, reason="it sets up or looks into the driver's double")
needs_no_mps = pytest.mark.skipif(UNDER_MPS, reason="the daemon works differently under MPS")


def _opt_in(variable, risk):
    """A mark for what always runs on the double, but on a real GPU only if `variable` is 1."""
    withheld = IS_REAL and os.environ.get(variable) != "1"
    return pytest.mark.skipif(withheld, reason=f"{risk}; set {variable}=1 to run it")


needs_gpu_faults = _opt_in("DCD_TEST_GPU_FAULTS", "it faults the GPU, which others may be using")
needs_managed = _opt_in("DCD_TEST_MANAGED", "managed memory can hang a GPU that others are using")
essential = pytest.mark.essential


def cuda_program(name):
    return BUILD / "tests/cuda" / name


@functools.cache
def _real_driver():
    """Its folder, and how many devices it has."""
    driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    assert driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0
    maps = Path("/proc/self/maps").read_text().split()
    return next(Path(word).parent for word in maps if "/libcuda.so" in word), count.value


def need_devices(count):
    if IS_REAL and _real_driver()[1] < count:
        pytest.skip(f"it takes {count} GPUs")


def driver_env(**more):
    """The variables that give a daemon or a rank the driver."""
    inherited = os.environ.get("LD_LIBRARY_PATH")
    folders = [inherited, _real_driver()[0]] if IS_REAL else [DOUBLE, inherited]
    env = {"LD_LIBRARY_PATH": ":".join(str(folder) for folder in folders if folder)}
    return {**env, **({} if IS_REAL else {"CUDA_VISIBLE_DEVICES": None}), **more}


def cuda_aware_ucx():
    """The variables that give a daemon a UCX which takes device memory."""
    env = {"LD_LIBRARY_PATH": f"{UCX_SHIM}:{driver_env()['LD_LIBRARY_PATH']}"}
    other = os.environ.get("DCD_TEST_UCX")
    return {**env, "UCX_SHIM_REAL": f"{other}/libucp.so.0"} if other else env


def _held(process, prefix):
    words = Path(f"/proc/{process.pid}/maps").read_text().split()
    return [int(word.removeprefix(prefix)) for word in words if word.startswith(prefix)]


def contexts(process):
    """The devices of the double on which the process has a context."""
    return sorted(_held(process, "/memfd:cuda-double-context-"))


def allocations(process):
    """How many of the double's device allocations the process has mapped."""
    return len(_held(process, "/memfd:cuda-double-memory-"))
