"""The hooks through which a framework's caching allocator draws on dc_alloc."""

from support.cuda import essential, needs_cuda
from support.cuda_scenario import launch, passes, starter, status

pytestmark = needs_cuda


@essential
def test_the_memory_is_the_contexts_and_is_freed_after_the_programs_work(start_cluster):
    cluster = starter(start_cluster)()
    job = launch(cluster, "allocator", "dc_alloc", "non-blocking")
    job.reach("summed")
    assert status(cluster)["groups"][0]["staged_operations"] == 0
    job.resume()
    passes(job)


def test_the_memory_outlives_its_daemon(start_cluster):
    cluster = starter(start_cluster)()
    job = launch(cluster, "allocator_restart")
    job.reach("allocated")
    cluster.daemons[0].kill()
    cluster.daemons[0].start()
    job.resume()
    passes(job)
