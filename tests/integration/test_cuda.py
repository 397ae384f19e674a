"""Device memory and CUDA streams, with real daemons, on the driver of support/cuda.py."""

import json
import os
import re

import pytest
from support.build import DCCTL, program
from support.cuda import (
    allocations,
    contexts,
    cuda_aware_ucx,
    cuda_program,
    driver_env,
    essential,
    need_devices,
    needs_cuda,
    needs_double,
    needs_managed,
)
from support.cuda_scenario import devices, finish_basic, launch, passes, starter, status
from support.executor import ISLAND, RANK_KERNELS, expect_the_ranks_kernels, gpus_for
from support.process import eventually
from support.property import run_property

pytestmark = needs_cuda

SHARED = ["dc_alloc", "cuMemAlloc"]
STAGED = ["cuMemAllocAsync", "cuMemMap", "managed"]
EVERY_KIND = [*SHARED, *STAGED, "pinned", "malloc"]
MANAGED = pytest.param("managed", marks=needs_managed)


@pytest.fixture
def start(start_cluster):
    return starter(start_cluster)


def moved_by_ucx(daemon):
    """Stops a daemon on the shim. The bytes that UCX sent from devices, and received on them."""
    daemon.stop()
    return tuple(map(int, daemon.process.expect(r"shim: sent (\d+), received (\d+)").groups()))


# Four devices in two pairs of peers.
ISLANDS = {"CUDA_DOUBLE_DEVICES": 4, "CUDA_DOUBLE_ISLAND": 2}


@pytest.fixture
def check_operations(start, monkeypatch):
    """Takes the node of each rank; its device, or h for the host; the memory on the devices."""

    def check(nodes, places, memory, daemon_env=None, *, layouts=False, **rank_env):
        # The default seed would depend on where the driver is.
        monkeypatch.setenv("DCD_PROPERTY_SEED", os.environ.get("DCD_PROPERTY_SEED", nodes))
        need_devices(int(max(places.replace("h", "0"))) + 1)
        placement = [int(node) for node in nodes]
        env = driver_env(
            TEST_DEVICES=places,
            TEST_MEMORY=",".join(memory),
            CUDA_DOUBLE_SEED=nodes,
            **{"CUDA_DOUBLE_DEVICES": 4, **rank_env},
        )
        cluster = start(max(placement) + 1, **(daemon_env or {}))
        name, cases = ("chain", 15) if layouts else ("property", 60)
        run_property(cluster, cuda_program(name), placement, cases, env)
        return cluster

    return check


def kinds(value):
    return value if isinstance(value, str) else f"{len(value)}_kinds"


@pytest.mark.parametrize(
    ("nodes", "places", "memory"),
    [
        ("0", "0", EVERY_KIND),
        pytest.param("00", "00", SHARED, marks=essential),
        ("00000000", "00000000", SHARED),
        ("000", "000", STAGED),
        ("0000", "0h0h", EVERY_KIND),
        ("0000", "0101", SHARED),
        pytest.param("01", "00", SHARED, marks=essential),
        ("0011", "0000", EVERY_KIND),
        ("010210", "01h010", EVERY_KIND),
    ],
    ids=kinds,
)
def test_operations_match_the_reference(check_operations, nodes, places, memory):
    check_operations(nodes, places, memory)


@pytest.mark.parametrize(
    ("nodes", "places", "memory"),
    [
        ("0000", "0000", [*SHARED, "cuMemAllocAsync", "malloc"]),
        ("0000", "12h0", [*SHARED, "cuMemAllocAsync", "malloc"]),
        ("001122", "010h23", SHARED),
    ],
    ids=kinds,
)
def test_chains_of_layouts_match_the_reference(check_operations, nodes, places, memory):
    check_operations(nodes, places, memory, {**ISLANDS, **cuda_aware_ucx()}, layouts=True)


# ---- Several devices, and the pool


@pytest.mark.parametrize(
    ("nodes", "places", "memory"),
    [("000", "010", SHARED + STAGED), ("00000", "0123h", SHARED), ("0011", "0123", SHARED)],
    ids=kinds,
)
def test_operations_between_peers_match_the_reference(check_operations, nodes, places, memory):
    check_operations(nodes, places, memory, ISLANDS)


# Strides are for the daemon, so without them the ranks' kernels take nearly every case.
FLAT = {"TEST_CONTIGUOUS": 1}


@pytest.mark.slow
@pytest.mark.parametrize("kernels", ["daemon", pytest.param("auto", marks=RANK_KERNELS)])
@pytest.mark.parametrize(
    ("nodes", "memory", "env"),
    [
        pytest.param("00", SHARED, FLAT, marks=essential, id="2"),
        pytest.param("000", EVERY_KIND, {}, id="3-mixed"),
        pytest.param("0000", ["dc_alloc"], {**FLAT, "CUDA_DOUBLE_WEAK": 1}, id="4-weak"),
        pytest.param("00000", STAGED, {**FLAT, "DC_DEVICE_BLOCKS": 2}, id="5-rounds"),
        pytest.param("00000000", SHARED, FLAT, id="8"),
        pytest.param("0011", SHARED, FLAT, marks=essential, id="2_nodes"),
        pytest.param("010210", EVERY_KIND, {}, id="3_nodes-mixed"),
    ],
)
def test_operations_on_an_island_match_the_reference(check_operations, kernels, nodes, memory, env):
    env = {**env, **ISLAND, "DC_DEVICE_KERNELS": kernels}
    cluster = check_operations(nodes, gpus_for(len(nodes)), memory, ISLAND, **env)
    if kernels == "auto":
        expect_the_ranks_kernels(cluster.sandbox)


@needs_double
@pytest.mark.parametrize("memory", SHARED)
@pytest.mark.parametrize(("island", "allowed"), [(2, True), (2, False), (1, True)])
def test_each_device_reduces_a_slice_unless_it_has_no_peer(start, memory, island, allowed):
    cluster = start(config={"cuda": {"peer_access": allowed}}, CUDA_DOUBLE_ISLAND=island)
    job = launch(cluster, "basic", memory, TEST_DEVICES="01")
    job.reach("summed")
    direct = island == 2 and allowed
    work = [
        (d["kernel_launches"], d["peer_mappings"], d["engine_copies"] > 0) for d in devices(cluster)
    ]
    assert work == [(1, 1, False) if direct else (0, 0, True)] * 2
    finish_basic(job)
    daemon = cluster.daemons[0].process
    eventually(lambda: not contexts(daemon) and not allocations(daemon), "the contexts to go")


def test_a_peer_lets_go_of_freed_memory(start):
    need_devices(2)
    cluster = start(**ISLANDS)
    job = launch(cluster, "basic", TEST_DEVICES="01")
    job.reach("summed")
    job.resume()
    job.reach("freed")
    eventually(
        lambda: not any(d["mappings"] or d["peer_mappings"] for d in devices(cluster)),
        "the mappings to go",
    )
    job.resume()
    passes(job)


@needs_double
@pytest.mark.parametrize("memory", SHARED)
def test_peer_access_that_fails_names_the_way_out(start, memory):
    cluster = start(CUDA_DOUBLE_NO_LINKS=1, **ISLANDS)
    for output in passes(launch(cluster, "doomed", memory, TEST_DEVICES="01")):
        assert re.search("DC_ERR_DEVICE.*TOO_MANY_PEERS.*cuda.peer_access", output)
    passes(launch(cluster, "order"))


@pytest.mark.parametrize(("limit", "taken"), [(256, 33), (33, 33), (32, 1)])
def test_the_pool_stays_within_its_limit_and_goes_with_the_last_client(start, limit, taken):
    cluster = start(config={"cuda": {"pool_bytes": f"{limit}MiB"}})
    job = launch(cluster, "repeat")
    job.reach("summed")
    eventually(lambda: devices(cluster)[0]["pool_bytes"] == taken << 20, "the pool to have grown")
    finish_basic(job)
    eventually(lambda: not devices(cluster), "the context to go")


# ---- Across nodes


@pytest.mark.parametrize("ucx", [dict, cuda_aware_ucx], ids=["plain", "cuda_aware"])
def test_one_rank_on_each_node_is_reduced_without_a_kernel(start, ucx):
    cluster = start(2, **ucx())
    job = launch(cluster, "basic")
    job.reach("summed")
    for node in range(2):
        [device] = devices(cluster, node)
        assert device["kernel_launches"] == 0 and device["engine_copies"] > 0
    finish_basic(job)


@pytest.mark.parametrize(
    ("nodes", "places", "memory"),
    [("0011", "0000", SHARED + STAGED), ("001122", "01230h", SHARED)],
    ids=kinds,
)
def test_operations_match_the_reference_when_ucx_takes_device_memory(
    monkeypatch, check_operations, nodes, places, memory
):
    monkeypatch.delenv("DCD_PROPERTY_SHARE", raising=False)  # few cases are large enough
    cluster = check_operations(nodes, places, memory, {**ISLANDS, **cuda_aware_ucx()})
    assert all(moved_by_ucx(cluster.daemons[0]))


@needs_double
def test_under_mps_a_lone_rank_uses_the_pool_too(monkeypatch, check_operations):
    monkeypatch.delenv("DCD_PROPERTY_SHARE", raising=False)  # few cases are large enough
    cluster = check_operations("012", "000", SHARED, {"CUDA_DOUBLE_MPS": 1, **cuda_aware_ucx()})
    assert all(moved_by_ucx(cluster.daemons[0]))


@pytest.mark.parametrize(
    ("pool", "env"), [("1MiB", {}), ("256MiB", {"UCX_SHIM_REFUSES": 1})], ids=["full", "refused"]
)
def test_data_goes_through_the_host_when_the_pool_cannot_serve(start, pool, env):
    cluster = start(2, config={"cuda": {"pool_bytes": pool}}, **env, **cuda_aware_ucx())
    job = launch(cluster, "repeat", ranks=4)
    job.reach("summed")
    finish_basic(job)
    assert moved_by_ucx(cluster.daemons[0]) == (0, 0)


# ---- Staging in bounded memory

LEAST_STAGING = {"DC_STAGING_BYTES": "256KiB"}


@pytest.mark.parametrize(
    ("nodes", "places", "memory"),
    [("000", "000", STAGED), ("0120", "00h1", [*STAGED, "dc_alloc"])],
    ids=kinds,
)
def test_operations_in_chunks_match_the_reference(check_operations, nodes, places, memory):
    check_operations(nodes, places, memory, **LEAST_STAGING)


def test_chains_of_layouts_match_the_reference_with_little_staging_memory(check_operations):
    check_operations("001", "000", STAGED, layouts=True, **LEAST_STAGING)


@pytest.mark.parametrize(
    ("nodes", "limit", "arenas"),
    [
        (2, "256KiB", 1),
        pytest.param(1, "256KiB", 1, marks=pytest.mark.slow),
        pytest.param(1, "260KiB", 2, marks=pytest.mark.slow),
    ],
)
def test_every_shape_of_work_is_staged_within_the_limit(start, nodes, limit, arenas):
    """The ranks leave room for exactly 256 KiB, so the larger limit shows that it is measured."""
    cluster = start(nodes)
    job = launch(cluster, "bounded", "cuMemAllocAsync", "dedicated", DC_STAGING_BYTES=limit)
    job.reach("staged")
    mapped = sum(devices(cluster, node)[0]["mapped_bytes"] for node in range(nodes))
    assert mapped == 2 * arenas * (32 << 20)
    job.resume()
    passes(job)


def test_a_list_in_place_may_mix_staged_and_other_memory(start):
    passes(launch(start(), "mixed_list", "cuMemAllocAsync", **LEAST_STAGING))


@pytest.mark.parametrize("memory", [*SHARED, "cuMemAllocAsync"])
def test_a_prepared_request_moves_from_stream_to_stream(executor, memory):
    passes(executor.launch(executor.start(), "prepared", memory, "dedicated"))


@pytest.mark.parametrize(("limit", "mapped"), [("8MiB", 32), ("", 40)])
def test_staging_memory_does_not_grow_with_the_message(start, limit, mapped):
    cluster = start()
    job = launch(cluster, "large", "cuMemAllocAsync", "per-thread", DC_STAGING_BYTES=limit)
    job.reach("summed")
    assert devices(cluster)[0]["mapped_bytes"] == mapped << 20  # the smallest arena has 32 MiB
    job.resume()
    passes(job)


@pytest.mark.parametrize(("limit", "message"), [("lots", ": 'lots'"), ("4K", " is 4KiB.*256KiB")])
def test_a_bad_staging_limit_is_refused(start, limit, message):
    [rank] = launch(start(), "basic", ranks=1, DC_STAGING_BYTES=limit)
    rank.expect(f"DC_ERR_INVALID.*DC_STAGING_BYTES{message}")


def test_a_mismatch_leaves_a_chunked_output_alone(executor):
    passes(executor.launch(executor.start(), "mismatch", "cuMemAllocAsync", **LEAST_STAGING))


@pytest.mark.parametrize(
    ("nodes", "memory", "env"),
    [(1, "cuMemAllocAsync", dict), (1, "cuMemAlloc", dict), (2, "dc_alloc", cuda_aware_ucx)],
    ids=["chunks", "in_place", "pool"],
)
def test_a_rank_killed_in_mid_operation_releases_the_others(start, nodes, memory, env):
    cluster = start(nodes, **env())
    job = launch(cluster, "endless", memory, ranks=4, **LEAST_STAGING)
    job.reach("summing")
    job[3].kill()
    assert all("rank 3" in output for output in passes(job.without(3)))
    passes(launch(cluster, "order"))


# ---- Memory and streams


@essential
@pytest.mark.parametrize("memory", [*SHARED, "cuMemAllocAsync", "cuMemMap", MANAGED])
def test_an_interior_pointer_works_and_staging_is_shown(start, memory):
    cluster = start()
    job = launch(cluster, "basic", memory)
    job.reach("summed")
    [group] = status(cluster)["groups"]
    assert group["staged_operations"] == (1 if memory in STAGED else 0)
    [group] = json.loads(cluster.spawn([DCCTL, "history", "--json"]).finish())["groups"]
    assert [operation["staged"] for operation in group["last_operations"]] == [memory in STAGED]
    assert ("done, staged" in cluster.spawn([DCCTL, "history"]).finish()) == (memory in STAGED)
    finish_basic(job)


@needs_double
def test_memory_is_staged_where_handles_do_not_open(start):
    cluster = start(CUDA_DOUBLE_NO_IPC=1)
    job = launch(cluster, "basic")
    job.reach("summed")
    assert status(cluster)["groups"][0]["staged_operations"] == 1
    finish_basic(job)


@pytest.mark.parametrize("memory", SHARED)
def test_ranks_in_containers_work_and_meet_a_restarted_daemon(start, sandbox, memory):
    """The double's handles do not open across PID namespaces, so there cuMemAlloc is staged."""
    isolate = ["unshare", "--mount", "--ipc", "--pid", "--kill-child", "--mount-proc"]
    isolate += ["--map-root-user"] if os.geteuid() else []
    if sandbox.spawn([*isolate, "true"]).wait() != 0:
        pytest.skip("cannot create PID and mount namespaces")
    cluster = start()
    script = 'mount -t tmpfs -o ro tmpfs /dev/shm && "$@"; exit'
    command = [*isolate, "sh", "-c", script, "sh", cuda_program("scenario"), "restart", memory]
    job = cluster.launch(command, 2, env=driver_env())
    job.reach("summed")
    cluster.daemons[0].kill()
    cluster.daemons[0].start()
    job.resume()
    passes(job)


@pytest.mark.parametrize("memory", ["cuMemAlloc", "cuMemAllocAsync", "pinned"])
@pytest.mark.parametrize("stream", ["default", "per-thread", "non-blocking", "dedicated"])
def test_operations_keep_their_place_in_a_stream(executor, memory, stream):
    passes(executor.launch(executor.start(), "order", memory, stream))


@pytest.mark.parametrize("memory", ["cuMemAlloc", "cuMemAllocAsync"])
def test_two_threads_share_the_per_thread_handle(executor, memory):
    passes(executor.launch(executor.start(), "threads", memory, "per-thread"))


@essential
def test_events_order_the_programs_stream_and_the_groups(executor):
    passes(executor.launch(executor.start(2), "overlap", "dc_alloc", "non-blocking"))


def test_staging_leaves_the_gaps_of_a_tensor_alone(executor):
    passes(executor.launch(executor.start(), "gaps", "cuMemAllocAsync", "dedicated"))


@pytest.mark.parametrize(("nodes", "memory"), [(1, "dc_alloc"), (2, "cuMemAlloc"), (1, "cuMemMap")])
def test_experts_are_routed_by_counts_on_the_device(executor, nodes, memory):
    passes(executor.launch(executor.start(nodes), "experts", memory, ranks=3))


def test_reused_addresses_see_their_own_data_and_are_let_go(start):
    cluster = start()
    job = launch(cluster, "reuse")
    job.reach("last round")
    assert 2 <= status(cluster)["devices"][0]["mappings"] <= 4
    job.resume()
    job.reach("freed")
    eventually(lambda: status(cluster)["devices"][0]["mappings"] == 0, "the mappings to go")
    job.resume()
    passes(job)


def test_an_arena_that_stays_empty_is_returned(start):
    cluster = start()
    job = launch(cluster, "returning", "dc_alloc", ranks=1)
    for again in "", " again":
        job.reach(f"allocated{again}")
        assert devices(cluster)[0]["mapped_bytes"] == (32 + 40) << 20
        job.resume()
        job.reach(f"freed{again}")
        eventually(lambda: devices(cluster)[0]["mapped_bytes"] == 32 << 20, "the arena to go")
        job.resume()
    passes(job)


def test_the_cache_of_mappings_is_bounded(start):
    cluster = start()
    job = launch(cluster, "crowd", ranks=1)
    job.reach("summed")
    eventually(lambda: status(cluster)["devices"][0]["mappings"] == 1024, "a full cache")
    job.resume()
    passes(job)


@needs_double
@pytest.mark.parametrize("keep", [False, True])
def test_a_context_exists_only_where_and_while_it_is_used(start, keep):
    cluster = start(config={"cuda": {"keep_contexts": keep}}, CUDA_DOUBLE_MPS=int(keep))
    daemon = cluster.daemons[0].process
    run_property(cluster, program("property-host"), [0, 0], 5)
    assert contexts(daemon) == []

    job = launch(cluster, "basic", CUDA_VISIBLE_DEVICES="1")
    job.reach("summed")
    assert [contexts(process) for process in [daemon, *job]] == [[1]] * 3
    [device] = status(cluster)["devices"]
    assert (device["index"], device["clients"], device["mps"]) == (1, 2, keep)
    finish_basic(job)
    if keep:
        eventually(lambda: status(cluster)["devices"][0]["clients"] == 0, "the clients to go")
        assert contexts(daemon) == [1]
    else:
        eventually(lambda: not contexts(daemon) and not allocations(daemon), "the context to go")


# ---- Refusals


@pytest.mark.parametrize("memory", ["dc_alloc", "cuMemAlloc", "cuMemMap", MANAGED])
def test_a_range_that_leaves_its_allocation_is_refused(start, memory):
    passes(launch(start(), "refusals", memory, ranks=1))


def test_memory_and_streams_of_another_device_are_refused(start):
    need_devices(2)
    passes(launch(start(), "wrong_device", ranks=1))


@needs_double
@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"CUDA_VISIBLE_DEVICES": ""}, "the daemon cannot use CUDA: .*CUDA_ERROR_NO_DEVICE"),
        ({"CUDA_VISIBLE_DEVICES": "1"}, "GPU-dcdc.* not among the 1 devices"),
    ],
)
def test_a_device_that_the_daemon_lacks_is_refused_and_host_work_goes_on(start, env, message):
    cluster = start(**env)
    [rank] = launch(cluster, "basic", ranks=1)
    rank.expect(f"DC_ERR_DEVICE.*{message}")
    run_property(cluster, program("property-host"), [0, 0], 5)


def test_without_a_driver_the_error_is_clear_and_host_work_goes_on(start_cluster, sandbox):
    (sandbox.path / "libcuda.so.1").write_text("not a library, and found ahead of any that is\n")
    broken = {"LD_LIBRARY_PATH": f"{sandbox.path}:{driver_env()['LD_LIBRARY_PATH']}"}
    cluster = start_cluster(env=broken)
    [rank] = launch(cluster, "basic", ranks=1)
    rank.expect("DC_ERR_DEVICE.*the daemon cannot use CUDA: no CUDA driver")
    cluster.spawn([cuda_program("open")], env=broken).expect("^DC_ERR_DEVICE: no CUDA driver")
    run_property(cluster, program("property-host"), [0, 0], 5)
