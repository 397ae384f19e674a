"""Daemons and libraries that were built with different planner constants work together."""

import pytest
from elftools.elf.elffile import ELFFile
from support.build import BUILD, DCD, program
from support.cluster import Cluster
from support.property import run_property
from support.scenario import scenario

RETUNED_DCD = BUILD / "tests/retuned/retuned-dcd"
RETUNED_RANK = BUILD / "tests/retuned/retuned-property"
LIBRARY = BUILD / "client/lib/libdcclient.so"


def constants_in(path):
    with path.open("rb") as file:
        elf = ELFFile(file)
        [symbol] = elf.get_section_by_name(".symtab").get_symbol_by_name("dcp_tuning")
        file.seek(next(elf.address_offsets(symbol["st_value"])))
        return list(memoryview(file.read(symbol["st_size"])).cast("Q"))


@pytest.mark.parametrize(("usual", "retuned"), [(DCD, RETUNED_DCD), (LIBRARY, RETUNED_RANK)])
def test_the_two_builds_share_no_constant(usual, retuned):
    pairs = list(zip(constants_in(usual), constants_in(retuned), strict=True))
    assert pairs and all(ours != theirs for ours, theirs in pairs)


# Rank 0 makes the plans of one node, and its daemon chooses the routing, so each build gets a turn
# at being first. Nine nodes agree by Bruck's all-gather, and among ten the retuned build forwards.
@pytest.mark.parametrize("first", [0, 1], ids=["usual_first", "retuned_first"])
@pytest.mark.parametrize("nodes", ["0000", "0011", "0012233", "012345678", "001234567899"])
def test_operations_match_the_reference(sandbox, nodes, first):
    placement = [int(node) for node in nodes]
    cluster = Cluster(sandbox, max(placement) + 1)
    for daemon in cluster.daemons[1 - first :: 2]:
        daemon.program = RETUNED_DCD
    programs = [program("property-host"), RETUNED_RANK]
    cases = 40 if len(cluster.daemons) > 4 else 120
    run_property(cluster.start(), lambda rank: programs[(rank + first) % 2], placement, cases)


def test_small_sends_outlive_their_sender_however_little_is_eager(sandbox):
    cluster = Cluster(sandbox, 2)
    cluster.daemons[0].program = RETUNED_DCD
    job = cluster.start().launch(scenario("small_sends_outlive_their_sender"), 2)
    job[0].finish()
    job[1].resume()
    job.finish()
