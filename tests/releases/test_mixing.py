"""Each mix really runs the daemons and the libraries that its name says."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from mixing import new_target
from support.build import BUILD, DCD, program
from support.cuda import cuda_program, driver_env, needs_cuda
from support.scenario import failure, scenario

# The daemons of two nodes, and the libraries of two ranks on each.
EXPECTED = {
    "old_library": ("new new", "old old old old"),
    "new_library": ("new new", "new new new new"),
    "old_daemon": ("old old", "new new new new"),
    "old_rank_first": ("new new", "old new new old"),
    "new_rank_first": ("new new", "new old old new"),
    "old_node_first": ("old new", "old old new new"),
    "new_node_first": ("new old", "new new old old"),
    "half_upgraded": ("old new", "old old old old"),
}


def age_of_daemon(daemon):
    ages = {DCD: "old", new_target("dcd", "executable"): "new"}
    return ages[Path(f"/proc/{daemon.process.pid}/exe").resolve()]


def age_of_library(listing):
    (library,) = {Path(word).resolve() for word in listing.split() if "/libdcclient" in word}
    if library == new_target("dcclient", "shared library"):
        return "new"
    return "old" if library.is_relative_to(BUILD) else pytest.fail(f"it loaded {library}")


def test_processes_are_as_old_as_the_mix_says(start_cluster, mix):
    cluster = start_cluster(2)
    job = cluster.launch(scenario("work_before_and_after_a_pause"), 4)
    job.reach("halfway")
    maps = [Path(f"/proc/{rank.pid}/maps").read_text() for rank in job]
    ages = " ".join(map(age_of_daemon, cluster.daemons)), " ".join(map(age_of_library, maps))
    assert ages == EXPECTED[mix]
    job.resume()
    job.finish()


@pytest.mark.parametrize(
    ("mix", "answers"),
    [
        ("old_rank_first", {"old_library": [0, 3], "no_answerer": [1, 2]}),
        ("old_node_first", {"not_asked": [0, 1], "no_answerer": [2, 3]}),
    ],
    indirect=["mix"],
)
def test_old_members_are_said_to_have_no_stacks(start_cluster, mix, answers):
    cluster = start_cluster(2)
    cluster.launch(scenario("work_before_and_after_a_pause"), 4).reach("halfway")
    command = [new_target("dcctl", "executable"), "why", "--stacks", "--json"]
    answer = json.loads(cluster.spawn(command, 1).finish())
    assert {place["answer"]: place["ranks"] for place in answer["whereabouts"]} == answers


@pytest.mark.parametrize("mix", ["old_daemon"], indirect=True)
def test_an_answerer_is_harmless_under_an_old_daemon(node, mix):
    job = node.launch(
        [new_target("scenarios", "executable"), "ranks_say_where_they_stand", "aa"], 2
    )
    job.reach("ready")
    job.resume()
    for rank in job:
        failure(rank, "DC_OK")
    job.finish()


# What each rank with the new library is told.
OLD_MEMBERS = {
    "old_daemon": {rank: f"the daemon of node node{rank // 2}" for rank in range(4)},
    "old_rank_first": dict.fromkeys([1, 2], "with rank [03]"),
    "new_rank_first": dict.fromkeys([0, 3], "with rank [12]"),
    "old_node_first": dict.fromkeys([2, 3], "the daemon of node node0"),
    "new_node_first": dict.fromkeys([0, 1], "the daemon of node node1"),
}


@pytest.mark.parametrize("mix", OLD_MEMBERS, indirect=True)
@pytest.mark.parametrize(
    ("feature", "refusals"), [("a_factor", 1), ("new_membership", 3), ("new_messaging", 4)]
)
def test_a_feature_is_refused_with_the_name_of_the_old_member(
    start_cluster, mix, feature, refusals
):
    old = scenario("work_before_and_after_a_pause")
    new = [new_target("scenarios", "executable"), f"{feature}_is_refused_and_work_goes_on"]
    partners = dict(zip(OLD_MEMBERS[mix], reversed(OLD_MEMBERS[mix]), strict=True))
    job = start_cluster(2).launch(
        lambda rank: [*new, partners[rank]] if rank in partners else old, 4
    )
    job.reach("halfway")
    job.resume()
    outputs = job.finish()
    for rank, name in OLD_MEMBERS[mix].items():
        found = re.findall(rf"needs protocol 2, .*{name}\b.* speaks only protocol 1", outputs[rank])
        assert len(found) == refusals, outputs[rank]


@pytest.mark.parametrize(
    ("mix", "name"),
    [
        ("old_daemon", "the daemon of node node[01]"),
        ("old_rank_first", r"the library of rank [03] \(pid \d+ on node[01]\)"),
        ("old_node_first", r"the daemon of rank [01] \(pid \d+ on node0\)"),
        ("new_node_first", r"the daemon of rank [23] \(pid \d+ on node1\)"),
    ],
    indirect=["mix"],
)
def test_a_tree_is_refused_with_the_name_of_the_old_member(start_cluster, mix, name):
    old = scenario("work_before_and_after_a_pause")
    new = [new_target("scenarios", "executable"), "a_tree_is_refused"]
    job = start_cluster(2).launch(lambda rank: new if rank in OLD_MEMBERS[mix] else old, 4)
    for rank, process in enumerate(job):
        process.expect(f"needs protocol 2, and {name} speaks only protocol 1")
        assert (process.wait() == 0) == (rank in OLD_MEMBERS[mix]), process.describe()


@pytest.mark.parametrize(
    ("mix", "level"), [("old_library", 1), ("old_daemon", 1), ("old_daemon", 2)], indirect=["mix"]
)
def test_ranks_under_memfd_noexec(node, mix, level):
    """The setting belongs to a PID namespace, so this changes it only in a new one."""
    script = f'[ $$ = 1 ] && echo {level} >/proc/sys/vm/memfd_noexec && "$@"'
    prefix = ["unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", script, "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode:
        pytest.skip("needs Linux 6.3, and the right to make a PID namespace")
    (rank,) = node.launch([*prefix, *scenario("introduce", "1")], 1)
    if level == 1:
        rank.expect("^rank 0 of 1")
    else:
        failure(rank, "DC_ERR_VERSION", "vm.memfd_noexec is 2", "node0")


def loaded_by(cluster, executable, env):
    """With this variable, the loader lists a program's libraries instead of running it."""
    listings = cluster.run(["env", "LD_TRACE_LOADED_OBJECTS=1", executable], 4, env=env)
    return " ".join(map(age_of_library, listings))


def test_host_programs_load_the_libraries_of_the_mix(start_cluster, mix):
    cluster = start_cluster(2)
    for name in "property-host", "chain-host":
        assert loaded_by(cluster, program(name), {}) == EXPECTED[mix][1], name


@needs_cuda
def test_device_programs_load_the_libraries_of_the_mix(start_cluster, mix):
    cluster = start_cluster(2, env=driver_env())
    assert " ".join(map(age_of_daemon, cluster.daemons)) == EXPECTED[mix][0]
    for name in "property", "chain", "scenario":
        assert loaded_by(cluster, cuda_program(name), driver_env()) == EXPECTED[mix][1], name
