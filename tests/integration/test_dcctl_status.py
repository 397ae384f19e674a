"""The commands that show a daemon's state."""

import json
import re
import resource
import unicodedata

import pytest
from support.build import DCCTL
from support.dcctl import Dcctl, dcctl_on
from support.process import eventually

BUSY = [DCCTL, "bench", "all-reduce", "--launched", "--sizes", ",".join(["4K"] * 200)]


def await_list(dcctl, command, key, holds=bool):
    def listed():
        rows = dcctl.json(command)[key]
        return rows if holds(rows) else None

    return eventually(listed, f"{key} in dcctl {command}")


def columns(text):
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)


def test_an_idle_daemon(node):
    dcctl, daemon = dcctl_on(node), node.daemons[0]
    state = dcctl.json("status")
    assert (state["node"], state["pid"]) == ("node0", daemon.process.pid)
    assert state["groups"] == state["joining_ranks"] == state["peers"] == []
    text = Dcctl(node.sandbox).run("status", "--socket", daemon.socket).stdout
    assert re.match(rf"dcd \S+ on node0, pid {daemon.process.pid}, up .* [KM]iB resident", text)
    for command in ("jobs", "groups", "peers", "devices"):
        assert dcctl.json(command)[command] == []
        assert dcctl.run(command).stdout.startswith("No ")


def test_a_running_job_and_its_failure(start_cluster):
    cluster = start_cluster(2)
    dcctl = dcctl_on(cluster)
    job = cluster.launch(BUSY, ranks=[0, 0, 1], job="training")
    (row,) = await_list(dcctl, "jobs", "jobs", lambda rows: rows and rows[0]["operations"])
    expected = {"job": "training", "ranks": 3, "nodes": 2, "groups": 1, "state": "ok"}
    assert expected.items() <= row.items()
    assert {job[0].pid, job[1].pid} <= {row["pid"] for row in dcctl.json("clients")["clients"]}
    text = dcctl.run("status").stdout
    assert re.search(r"^training +world +\S+ +3 +2 +\d+ +ok$", text, re.MULTILINE)
    assert re.search(r"^node1 +127.0.0.1 +\d+ +up +1( +[\d.]+ \w*B){2}$", text, re.MULTILINE)

    job[1].suspend()
    (wait,) = await_list(
        dcctl, "groups", "waiting_ranks", lambda rows: [r["rank"] for r in rows] == [0]
    )
    assert (wait["job"], wait["pid"]) == ("training", job[0].pid)
    assert "Ranks that wait" in dcctl.run("groups").stdout

    job[2].kill()
    await_list(dcctl, "jobs", "jobs", lambda rows: rows[0]["state"] == "failed")
    assert re.search(r"failed +.*rank 2", dcctl.run("groups").stdout)
    assert re.search(r"warning +group +.*rank 2", dcctl.run("doctor").stdout)


def test_names_stay_text_and_columns_line_up(node):
    names = ["plain", "訓練 job", '%s%n "quoted" \\', "\x1b[31mred\x07\nline"]
    dcctl = dcctl_on(node)
    for name in names:
        node.launch(BUSY, ranks=2, only=[0], job=name)
    rows = await_list(dcctl, "jobs", "jobs", lambda rows: len(rows) == len(names))
    assert set(names[:3]) < {row["job"] for row in rows}
    title, *lines = dcctl.run("jobs").stdout.splitlines()
    assert len(lines) == len(names)
    assert {columns(line.rpartition("joining")[0]) for line in lines} == {title.index("STATE")}
    for command in ("status", "groups", "top --count=1"):
        text = dcctl.run(*command.split()).stdout
        assert "?[31mred??line" in text and not re.search("[\x00-\x09\x0b-\x1f]", text)


@pytest.mark.parametrize(
    ("env", "coloured"),
    [({}, True), ({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)],
)
def test_colour_on_a_terminal(node, env, coloured):
    with dcctl_on(node).on_terminal("status", env=env) as terminal:
        terminal.expect("Socket")
        terminal.process.finish()
        assert ("\x1b[" in terminal.output) == coloured


def test_top_reports_rates(start_cluster):
    cluster = start_cluster(2)
    dcctl = dcctl_on(cluster)
    cluster.launch(BUSY, ranks=2)
    await_list(dcctl, "groups", "groups")

    def moving():
        lines = dcctl.run("top", "--json", "--count", 2, "--interval", "100ms").stdout.splitlines()
        first, second = map(json.loads, lines)
        assert "operations_per_second" not in first["jobs"][0]
        growth = second["jobs"][0]["operations"] - first["jobs"][0]["operations"]
        rate = second["jobs"][0]["operations_per_second"]
        assert rate <= growth / 0.1 + 1
        return rate and second["peers"][0]["sent_bytes_per_second"]

    eventually(moving, "a rate above zero")


@pytest.mark.parametrize("ending", ["q", "\x03", "the daemon stops"])
def test_top_gives_the_terminal_back(node, ending):
    with dcctl_on(node).on_terminal("top", "--interval", "50ms") as terminal:
        terminal.expect("No jobs.")
        assert not terminal.echoes
        if len(ending) == 1:
            terminal.type(ending)
        else:
            node.daemons[0].kill()
        terminal.expect("\x1b[?1049l")
        assert terminal.process.wait() == (0 if len(ending) == 1 else 3)
        assert terminal.echoes


def test_doctor_finds_a_missing_peer(start_cluster):
    cluster = start_cluster(2)
    dcctl = dcctl_on(cluster)
    await_list(dcctl, "peers", "peers", lambda rows: rows[0]["state"] == "up")
    states = {check["check"]: check["state"] for check in dcctl.json("doctor")["checks"]}
    assert [states[name] for name in ("socket", "version", "operation", "peer")] == ["ok"] * 4

    cluster.daemons[1].kill()
    await_list(dcctl, "peers", "peers", lambda rows: rows[0]["state"] != "up")
    text = dcctl.run("doctor", status=1).stdout
    assert re.search(r"failed +peer +node1 .*\n +Check that dcd runs on node1", text)


def test_doctor_finds_a_low_descriptor_limit(node):
    resource.prlimit(node.daemons[0].process.pid, resource.RLIMIT_NOFILE, (500, 500))
    text = dcctl_on(node).run("doctor").stdout
    assert re.search(r"warning +descriptors +the daemon may open 500\n +Raise LimitNOFILE", text)


def test_doctor_without_a_daemon(sandbox):
    checks = json.loads(Dcctl(sandbox).run("doctor", "--json", status=3).stdout)["checks"]
    of_gpus = {"gpus", "mps", "compute_mode", "mig", "queues"}  # on a machine that has some
    (check,) = (check for check in checks if check["check"] not in of_gpus)
    assert (check["check"], check["state"]) == ("socket", "failed")
    assert "systemctl start dcd" in check["remedy"]
