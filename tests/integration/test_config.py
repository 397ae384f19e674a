"""The configuration as an operator meets it: the command line, the samples and the manual."""

import os
import re
import socket

import pytest
import yaml
from support.build import DCD, ROOT, program

NO_SOCKET = {"DC_SOCKET": None, "XDG_RUNTIME_DIR": None}


def settings(sandbox, *arguments, env=None):
    return yaml.safe_load(sandbox.spawn([DCD, "--print-config", *arguments], env).finish())


def write(sandbox, text):
    file = sandbox.path / "dcd.yaml"
    file.write_text(text)
    return file


@pytest.fixture
def anywhere():
    return {"DC_SOCKET": "/nowhere/dcd.sock"}


@pytest.mark.parametrize(
    "form, page",
    [
        ("markdown", "docs/configuration.md"),
        ("yaml", "config/dcd.yaml"),
        ("man", "docs/man/dcd.yaml.5"),
    ],
)
def test_reference_agrees_with_the_option_table(sandbox, form, page):
    rendered = sandbox.spawn([program("config_reference"), form]).finish()
    text = (ROOT / page).read_text()
    start = text.find(rendered[: rendered.index("socket") + len("socket")])
    assert text[start : start + len(rendered)] == rendered
    rest = text[start + len(rendered) :]
    assert not rest.startswith(("|", ".TP")) and (form != "yaml" or not rest), "a stale entry"


def test_man_page_lists_the_options_of_help(sandbox):
    helped = re.findall(r"--[a-z-]+", sandbox.spawn([DCD, "--help"]).finish())
    page = (ROOT / "docs/man/dcd.8").read_text().replace("\\-", "-")
    assert set(re.findall(r"^\.TP\n\.BI? (--[a-z-]+)", page, re.MULTILINE)) == set(helped)


def test_sample_changes_nothing_until_uncommented(sandbox, anywhere):
    sample = ROOT / "config/dcd.yaml"
    defaults = settings(sandbox, env=anywhere)
    assert settings(sandbox, "--config", sample, env=anywhere) == defaults
    file = write(sandbox, re.sub(r"(?m)^( *)#(\w)", r"\1\2", sample.read_text()))
    everything = settings(sandbox, "--config", file)
    assert len(everything["cluster"]["nodes"]) == 64
    assert everything["per_user"] == defaults["per_user"]


def test_cluster_sample_serves_every_node(sandbox, anywhere):
    sample = ROOT / "config/cluster.yaml"
    cluster = settings(sandbox, "--config", sample, "--node", "cpu2", env=anywhere)["cluster"]
    assert cluster["node"] == "cpu2"
    assert len(cluster["nodes"]) == 69
    assert cluster["nodes"][8] == {"name": "gpu09", "address": "gpu09", "port": 7440}
    assert cluster["nodes"][65] == {"name": "cpu2", "address": "10.0.1.12", "port": 7440}


def test_node_is_the_host_unless_named(sandbox, anywhere):
    host = socket.gethostname()
    file = write(sandbox, f"cluster: {{nodes: [other, '{host}'], key_file: key}}")
    cluster = settings(sandbox, "--config", os.path.relpath(file), env=anywhere)["cluster"]
    assert str(cluster["node"]) == host
    assert cluster["key_file"] == str(sandbox.path.resolve() / "key")
    stranger = sandbox.spawn([DCD, "--config", file, "--node", "otter"], anywhere)
    assert stranger.wait() > 0
    assert "'otter', is not in cluster.nodes, where the nearest is 'other'" in stranger.stderr


def test_socket_comes_from_flag_then_file_then_environment(sandbox):
    file, env = write(sandbox, "socket: /file"), {"DC_SOCKET": "/variable"}
    assert settings(sandbox, "--config", file, "--socket", "/flag", env=env)["socket"] == "/flag"
    assert settings(sandbox, "--config", file, env=env)["socket"] == "/file"
    assert settings(sandbox, env=env)["socket"] == "/variable"


@pytest.mark.parametrize(
    "prepare, runtime, expected",
    [
        ("true", "/xdg", "socket: /run/dcd/dcd.sock"),
        ("mkdir /run/dcd", "/xdg", "socket: /run/dcd/dcd.sock"),
        ("mount -o remount,ro /run", "/xdg", "socket: /xdg/dcd/dcd.sock"),
        ("mkdir /run/dcd; mount -t tmpfs -o ro none /run/dcd", "/xdg", "socket: /xdg/dcd/dcd.sock"),
        ("mount -o remount,ro /run", None, "set DC_SOCKET, or pass --socket"),
    ],
)
def test_default_socket_goes_where_it_can(sandbox, prepare, runtime, expected):
    if sandbox.spawn(["unshare", "-rm", "true"]).wait() != 0:
        pytest.skip("needs a mount namespace, for a /run of its own")
    script = f'mount -t tmpfs none /run; {prepare}; exec "$0" --print-config'
    env = {**NO_SOCKET, "XDG_RUNTIME_DIR": runtime}
    daemon = sandbox.spawn(["unshare", "-rm", "sh", "-ec", script, DCD], env)
    assert (daemon.wait() == 0) == bool(runtime)
    assert expected in daemon.stdout + daemon.stderr


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["--config", "/nowhere/dcd.yaml"], "/nowhere/dcd.yaml: No such file"),
        (["--config", "/"], "/: Is a directory"),
        (["--config", "/dev/zero"], "larger than the limit"),
        (["--socket", "/" + "s" * 107], "--socket: a socket path takes 1 to 107 bytes"),
        (["--node", "a\nb"], "--node: 'a?b' is not a host"),
    ],
)
def test_refusal_is_one_line_on_standard_error(sandbox, anywhere, arguments, cause):
    daemon = sandbox.spawn([DCD, "--print-config", *arguments], anywhere)
    assert daemon.wait() > 0
    assert not daemon.stdout
    (line,) = daemon.stderr.splitlines()
    assert cause in line
