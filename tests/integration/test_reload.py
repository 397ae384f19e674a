"""SIGHUP changes what it can in a running daemon, and says what it cannot."""

import json
import signal
import time

from support.build import BUILD, DCCTL, DCD
from support.process import eventually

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


def test_heartbeat_changes_one_node_at_a_time(start_cluster):
    cluster = start_cluster(nodes=2, heartbeat="1h")
    hasty, patient = cluster.daemons
    hasty.process.expect("linked with node1")
    hasty.config["cluster"]["heartbeat"] = "1s"
    assert "cluster.heartbeat 1s" in reload(hasty, hasty.config)
    start = len(hasty.process.stderr)
    time.sleep(3)  # the peer still has the old limit, and must not look dead for it
    assert "silent" not in hasty.process.stderr[start:]
    patient.process.suspend()
    hasty.process.expect("no link with node1: it has been silent")
