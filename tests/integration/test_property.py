"""Seeded cases of every operation against a naive reference; see support/property.py to replay."""

import pytest
from support.build import program
from support.property import run_property

# The node of each rank. Every launch also draws subgroups, which give further sizes and orders.
PLACEMENTS = [
    "0",
    "00",
    "000",
    "00000",
    "000000000",
    "01",
    "0011",
    "1011",
    "012",
    "0102010",
    "32100123",
    "012333301",
]


@pytest.mark.parametrize("submit", ["board", "socket"])
@pytest.mark.parametrize("nodes", PLACEMENTS)
def test_operations_match_the_reference(start_cluster, nodes, submit):
    placement = [int(node) for node in nodes]
    env, cases = ({"DC_SUBMIT": "socket"}, 60) if submit == "socket" else (None, 200)
    run_property(start_cluster(max(placement) + 1), program("property-host"), placement, cases, env)
