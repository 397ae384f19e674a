"""Tests with every kind of ending, which test_gpu_scripts.py plants in a bundle."""

import os

import pytest
from support.cuda import cuda_program, driver_env, essential, needs_no_mps


def test_fails():
    pytest.fail("on purpose")


def test_crashes():
    os.abort()


def test_skips():
    pytest.skip("it takes a second GPU")


def test_hangs(start_cluster):
    """One rank waits at a gate for the other, which never comes."""
    cluster = start_cluster(env=driver_env())
    cluster.run([cuda_program("scenario"), "absent"], 2, env=driver_env(TEST_TIMEOUT=600))


@needs_no_mps
def test_last():
    assert os.environ["CUDA_DOUBLE_MPS"] == "0"


@essential
def test_first():
    assert not os.listdir(os.environ["CUDA_MPS_PIPE_DIRECTORY"])


def test_opt_in():
    wanted = os.environ["WANTED"]
    assert (os.environ.get("DCD_TEST_GPU_FAULTS") == "1") == ("faults" in wanted)
    assert ("DCD_TEST_NO_FAULTS" in os.environ) == ("faults" not in wanted)
    assert (os.environ.get("DCD_TEST_MANAGED") == "1") == ("managed" in wanted)


@pytest.mark.rank_kernels
def test_kernels_pass():
    assert os.environ["DCD_TEST_MPS"] in "01"


@pytest.mark.rank_kernels
def test_kernels_fail():
    pytest.fail("on purpose")
