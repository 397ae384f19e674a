"""What dcctl doctor says about the network, the driver and a node that drains."""

import json

import pytest
from support.build import DCCTL
from support.cluster import Cluster, write_key
from support.dcctl import Dcctl
from support.process import eventually


def findings(process):
    process.wait()
    return {check["check"]: check for check in json.loads(process.stdout)["checks"]}


def examine(cluster, node=0):
    return findings(cluster.spawn([DCCTL, "doctor", "--json"], node))


def test_both_ends_name_the_transports_and_why_a_peer_is_missing(sandbox):
    cluster = Cluster(sandbox, 2)
    cluster.daemons[1].config["cluster"]["key_file"] = write_key(cluster.folder / "other-key")
    cluster.start()
    for node in range(2):
        eventually(
            lambda n=node: "another key" in examine(cluster, n)["peer"]["finding"], "a cause"
        )
    network = examine(cluster)["network"]
    assert (network["state"], network["finding"]) == ("warning", "UCX has no RDMA, only tcp/lo")


def test_a_draining_node_is_not_broken(node):
    dcctl = Dcctl(node.sandbox, node.daemons[0].socket)
    dcctl.run("drain")
    assert "drain --undo" in dcctl.run("doctor").stdout


def test_a_gpu_that_cannot_be_used(node):
    if node.sandbox.spawn(["unshare", "-rm", "true"]).wait() != 0:
        pytest.skip("needs a mount namespace, for a /dev of its own")
    script = 'mount -t tmpfs none /dev; touch /dev/nvidia0 /dev/nvidiactl; exec "$0" doctor --json'
    found = findings(node.spawn(["unshare", "-rm", "sh", "-ec", script, DCCTL]))
    if Dcctl(node.sandbox, node.daemons[0].socket).json("status")["cuda"]:
        assert found["driver"]["state"] == "failed"
        assert "nvidia-modprobe" in found["driver"]["remedy"] and "mps" in found
    else:
        assert "dcd has no CUDA" in found["gpus"]["finding"]
