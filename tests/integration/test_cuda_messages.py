"""Tags, posts and cancelling on device memory. The property test mixes them at random."""

import pytest
from support.cuda import needs_cuda
from support.cuda_scenario import passes

pytestmark = needs_cuda

# The daemon maps the first two, and the others are staged.
PLACES = [(1, "cuMemAlloc"), (2, "dc_alloc"), (1, "cuMemMap"), (2, "cuMemAllocAsync")]


@pytest.fixture
def start(executor):
    def start_scenario(name, nodes, memory):
        return executor.launch(executor.start(nodes), name, memory, "non-blocking")

    return start_scenario


@pytest.mark.parametrize(("nodes", "memory"), PLACES)
def test_small_host_sends_wait_for_their_tags_and_land_on_the_device(start, nodes, memory):
    passes(start("small_host_sends", nodes, memory))


@pytest.mark.parametrize(("nodes", "memory"), PLACES)
def test_a_post_holds_its_stream_only_if_it_is_staged_or_awaited(start, nodes, memory):
    job = start("posted", nodes, memory)
    job.reach("posted")
    job.resume()
    passes(job)


@pytest.mark.parametrize(("nodes", "memory"), PLACES[1:3])
def test_a_cancelled_receive_frees_its_stream_and_takes_nothing(start, nodes, memory):
    passes(start("cancelled", nodes, memory))


@pytest.mark.parametrize(("nodes", "memory"), PLACES[1:3])
def test_destroying_a_group_cancels_a_receive_on_the_device(start, nodes, memory):
    job = start("destroy_with_a_post", nodes, memory)
    job.reach("posted")
    job.resume()
    passes(job)


@pytest.mark.parametrize(("nodes", "memory"), [*PLACES[:3], (2, "pinned")])
def test_captured_messages_match_by_tag_in_any_order(start, nodes, memory):
    passes(start("tags_in_graphs", nodes, memory))


@pytest.mark.parametrize("memory", ["cuMemAlloc", "cuMemMap"])
def test_a_capture_refuses_any_source_and_posts(start, memory):
    passes(start("refused_in_a_capture", 1, memory))
