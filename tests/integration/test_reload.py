"""SIGHUP changes what it can in a running daemon, and says what it cannot."""

import json
import signal
import time

from support.build import BUILD, DCCTL, DCD
from support.cluster import Cluster
from support.process import eventually
from support.scenario import failure, introductions, scenario

OUTCOMES = "reloaded ", "keeping the old settings"


def reload(daemon, settings):
    """Rewrites the daemon's file, and returns what the reload logged."""
    daemon.socket.with_suffix(".yaml").write_text(json.dumps(settings, indent=2))
    start = len(daemon.process.stderr)
    daemon.process.signal(signal.SIGHUP)
    eventually(lambda: any(word in daemon.process.stderr[start:] for word in OUTCOMES), "a reload")
    return daemon.process.stderr[start:]


def allocates(cluster):
    """Whether a job gets its memory, which a quota of 1 MiB refuses."""
    (rank,) = cluster.launch([BUILD / "client/examples/first"], ranks=1)
    assert rank.wait() == 0 or "per_user.mapped_bytes" in rank.stderr
    return rank.status == 0


def test_quota_changes_and_survives_a_bad_file(start_cluster):
    cluster = start_cluster(config={"log_level": "info"})
    (daemon,) = cluster.daemons
    assert allocates(cluster)
    assert "per_user.mapped_bytes 1MiB" in reload(daemon, {"per_user": {"mapped_bytes": "1MiB"}})
    assert not allocates(cluster)

    logged = reload(daemon, {"per_user": {"mapped_bytes": "1TiB"}, "wrokers": 1})
    assert "keeping the old settings" in logged and ".yaml:5: unknown key 'wrokers'" in logged
    assert not allocates(cluster)

    assert "per_user.mapped_bytes 4TiB" in reload(daemon, {})
    assert allocates(cluster)


def test_log_level_changes_and_the_rest_waits_for_a_restart(start_cluster):
    (daemon,) = start_cluster(config={"log_level": "info"}).daemons
    logged = reload(daemon, {"log_level": "error", "workers": 1, "socket_mode": "0600"})
    assert "these changes need a restart: socket_mode, workers\n" in logged
    assert logged.endswith(": log_level error\n")
    assert daemon.socket.stat().st_mode & 0o777 == 0o660
    daemon.stop()
    assert "stopping" not in daemon.process.stderr


def test_sighup_without_a_file_leaves_the_daemon_serving(node):
    node.daemons[0].process.signal(signal.SIGHUP)
    node.daemons[0].process.expect("nothing to reload")
    node.spawn([DCCTL, "status"]).finish()


def test_pipe_is_not_read_again(sandbox):
    script = 'exec "$0" --socket "$1" --config <(echo "workers: 1")'
    daemon = sandbox.spawn(["bash", "-c", script, DCD, sandbox.path / "dcd.sock"])
    daemon.expect("serves")
    daemon.signal(signal.SIGHUP)
    daemon.expect("keeping the old settings: .* is not a regular file")


def test_peer_timeout_changes_one_node_at_a_time(start_cluster):
    cluster = start_cluster(nodes=2, peer_timeout="1h")
    hasty, patient = cluster.daemons
    hasty.process.expect("linked with node1")
    hasty.config["cluster"]["peer_timeout"] = "1s"
    assert "cluster.peer_timeout 1s" in reload(hasty, hasty.config)
    start = len(hasty.process.stderr)
    time.sleep(3)  # the peer still has the old limit, and must not look dead for it
    assert "silent" not in hasty.process.stderr[start:]
    patient.process.suspend()
    hasty.process.expect("no link with node1: it has been silent")


def peers(cluster, node):
    listed = json.loads(cluster.spawn([DCCTL, "peers", "--json"], node).finish())["peers"]
    return {peer["name"]: peer["state"] for peer in listed}


def relist(daemon, nodes):
    daemon.config["cluster"]["nodes"] = nodes
    return reload(daemon, daemon.config)


def assert_meet(cluster, nodes):
    count = len(nodes)
    job = cluster.launch(scenario("introduce", 1), nodes)
    assert introductions(job) == [(rank, count, count) for rank in range(count)]


def test_a_node_is_added_one_reload_at_a_time_beside_a_running_job(sandbox):
    cluster = Cluster(sandbox, 3)
    everyone = cluster.daemons[2].config["cluster"]["nodes"]
    for daemon in cluster.daemons[:2]:
        daemon.config["cluster"]["nodes"] = everyone[:2]
    cluster.start()
    running = cluster.launch(scenario("work_before_and_after_a_pause"), [0, 1])
    running.reach("halfway")
    cluster.daemons[0].process.expect("cluster.nodes here lacks it")

    assert "cluster.nodes" in relist(cluster.daemons[0], everyone)
    eventually(lambda: peers(cluster, 0) == {"node1": "up", "node2": "up"}, "the new link")
    for rank in cluster.launch(scenario("introduce", 1), 3):
        failure(rank, "DC_ERR_DAEMON", "rank 2", "cluster.nodes of node1")

    relist(cluster.daemons[1], everyone)
    assert_meet(cluster, [0, 1, 2])
    running.resume()
    running.finish()


def test_nodes_are_retired_and_come_back_but_keep_their_places(start_cluster):
    cluster = start_cluster(3)
    last = cluster.daemons[2]
    first, second, third = last.config["cluster"]["nodes"]
    running = cluster.launch(scenario("work_before_and_after_a_pause"), [0, 2])
    running.reach("halfway")
    eventually(lambda: peers(cluster, 2) == {"node0": "up", "node1": "up"}, "the links")

    assert "restart: cluster.nodes (nodes would change places" in relist(last, [first, third])
    assert "own entry differs" in relist(last, [first, second, {**third, "port": 1}])
    assert "is retired" in relist(last, [first, second, {**third, "retired": "yes"}])
    assert "no link with node1" in relist(last, [first, {**second, "retired": True}, third])
    assert peers(cluster, 2) == {"node0": "up"}
    relist(last, [first, second, third])
    assert_meet(cluster, [1, 2])
    running.resume()
    running.finish()

    assert "no link with node2" in relist(cluster.daemons[0], [first, second])
    assert "node2" not in peers(cluster, 0)
    assert "nothing to apply" in relist(cluster.daemons[0], [first, second])


def test_lists_that_disagree_do_not_link(sandbox):
    cluster = Cluster(sandbox, 3)
    cluster.daemons[0].config["cluster"]["nodes"][1]["name"] = "other"
    cluster.daemons[0].config["cluster"]["nodes"].append({"name": "more", "address": "127.0.0.1"})
    cluster.start().daemons[0].process.expect("its cluster.nodes differs")
    assert "up" not in peers(cluster, 0).values()
