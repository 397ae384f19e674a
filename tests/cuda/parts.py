"""A pytest plug-in: with DCD_TEST_PART=2/3, runs every third test from the second."""

import os

import pytest


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    part, parts = map(int, os.environ["DCD_TEST_PART"].split("/"))
    items[:] = items[part - 1 :: parts]
