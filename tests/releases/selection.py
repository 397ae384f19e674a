"""A pytest plugin that chooses which of a release's tests run, and in which mixes."""

import re
import zlib

from mixing import MIXES

FILES = {"cuda", "diagnosis", "faults", "mixing", "property", "scale", "scenarios", "sharding"}
FILES |= {"shrink"}

# What cannot hold for a new build, as patterns for a test's id, with the reason. Only what
# docs/compatibility.md does not promise belongs here.
LEFT_OUT = {
    "test_dcctl_|test_plan_": "it runs the old dcctl alone",
    "test_the_benchmark_": "it runs the old benchmark's harness, which starts its own daemons",
    "test_cuda.py::(?!.*match_the_reference|test_every_replay|test_a_time_out)": (
        "it counts on the old double of the CUDA driver, in which fewer calls block"
    ),
}

# A quick run takes one mix from each of these groups for a test.
EVERY_MIX = [[name] for name in MIXES]
EVERY_PAIRING = [
    ["old_library"],
    ["new_library"],
    ["old_rank_first", "new_rank_first"],
    ["old_node_first", "new_node_first", "half_upgraded"],
]
ONE_MIX = [["old_rank_first", "new_rank_first", "old_node_first", "new_node_first"]]

# The first pattern that is in a test's id decides. A quick run leaves out the other tests.
# The cost model has a choice only from three nodes on, so every pairing needs placement 012.
QUICK = {
    "test_mixing.py": EVERY_MIX,
    r"test_property.py.*\[0011-board": [*EVERY_PAIRING, ["old_daemon"]],
    r"test_property.py.*\[(000|012)-board|test_faults.py": EVERY_PAIRING,
    r"test_property.py.*\[(00-|01-|0011-socket)": ONE_MIX,
    r"test_cuda.py::test_operations_match_the_reference\[0011-": EVERY_PAIRING,
    r"test_cuda.py::test_operations_match_the_reference\[(00|0000-0h0h)-": ONE_MIX,
    "test_cuda.py::test_(a_time_out|every_replay.*dc_alloc)": ONE_MIX,
    "test_example_carries_on|test_majority_goes_on|test_why_names_the_rank": ONE_MIX,
    "test_a_cycle_is_found_through_nodes": [["old_node_first"], ["new_node_first"]],
    r"test_scenario_on_three_nodes|test_sharding.py::test_chains.*\[0011-board": ONE_MIX,
}


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="every test in every mix")


def pytest_ignore_collect(collection_path):
    is_test = collection_path.name.startswith("test_")
    return (is_test and collection_path.stem.removeprefix("test_") not in FILES) or None


def has_one_node(item):
    """As far as its fixtures and parameters tell."""
    parameters = item.callspec.params
    nodes = parameters.get("cluster", parameters.get("nodes"))
    return "node" in item.fixturenames or nodes == 1 or set(str(nodes)) == {"0"}


def is_chosen(item, sweep):
    mix = item.callspec.params["mix"]
    test = re.sub(rf"\b{mix}\b-?", "", f"{item.path.name}::{item.name}")
    if any(re.search(pattern, test) for pattern in LEFT_OUT):
        return False
    # The old daemon needs the old double, which cannot run the new library's kernel.
    if mix == "old_daemon" and item.path.name == "test_cuda.py":
        return False
    # With an old node there are no rails, so a new one sends device memory through the host.
    if len(MIXES[mix].daemons) > 1 and "when_ucx_takes_device_memory" in test:
        return False
    quick = next((groups for pattern, groups in QUICK.items() if re.search(pattern, test)), [])
    for group in EVERY_MIX if sweep else quick:
        usable = [m for m in group if len(MIXES[m].daemons) == 1 or not has_one_node(item)]
        if usable and mix == usable[zlib.crc32(test.encode()) % len(usable)]:
            return True
    return False


def pytest_collection_modifyitems(config, items):
    chosen = {item for item in items if is_chosen(item, config.getoption("sweep"))}
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]
