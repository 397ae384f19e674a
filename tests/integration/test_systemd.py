"""The installed units, checked by systemd's own tools and run by a real service manager."""

import json
import re
import shutil

import pytest
from support.build import BUILD
from support.cluster import write_key
from support.install import Installation
from support.process import SANITIZER_REPORT, eventually
from support.user_manager import NOBODY, UserManager

# What a user's manager can enforce of the system unit's sandbox.
FILTER = re.compile(
    r"^(?:SystemCall|Restrict|LockPersonality|NoNewPrivileges|UMask).*", re.MULTILINE
)


@pytest.fixture
def installed(sandbox):
    return Installation(sandbox)


@pytest.fixture
def manager(sandbox, installed):
    """Not started yet."""
    manager = UserManager(sandbox, installed.units("user"))
    yield manager
    manager.close()
    log = manager.log.read_text() if manager.log.exists() else ""
    print(log)
    assert not SANITIZER_REPORT.search(log)


@pytest.mark.parametrize("scope", ["system", "user"])
def test_units_verify(sandbox, installed, scope):
    units = installed.units(scope)
    # Without the first flag, a misspelt key passes.
    command = ["systemd-analyze", "verify", "--recursive-errors=no", f"--{scope}"]
    env = {"XDG_RUNTIME_DIR": sandbox.path, "MANPATH": installed.path("mandir")}
    sandbox.spawn([*command, units / "dcd.service", units / "dcd.socket"], env).finish()


def test_system_unit_is_exposed_only_where_it_must_be(sandbox, installed):
    command = ["systemd-analyze", "security", "--offline=true", "--json=short"]
    findings = sandbox.spawn([*command, installed.units("system") / "dcd.service"]).finish()
    exposed = {row["json_field"] for row in json.loads(findings) if row["exposure"]}
    assert exposed == {
        # GPUs and RDMA
        "DeviceAllow",
        "MemoryDenyWriteExecute",
        "PrivateDevices",
        "ProcSubset",
        "RootDirectoryOrRootImage",
        "SystemCallFilter_resources",
        # clients and peers
        "IPAddressDeny",
        "PrivateNetwork",
        "PrivateUsers",
        "ProtectProc",
        "RestrictAddressFamilies_AF_INET_INET6",
        "RestrictAddressFamilies_AF_NETLINK",
        "RestrictAddressFamilies_AF_UNIX",
        # homes are empty rather than absent, so that the prefix may lie in one
        "ProtectHome",
    }


def test_sysusers_file_makes_the_units_account(sandbox, installed):
    if sandbox.spawn(["unshare", "-r", "true"]).wait() != 0:
        pytest.skip("systemd-sysusers needs root, or a user namespace")
    root = sandbox.path / "root"
    (root / "etc").mkdir(parents=True)
    file = installed.prefix / "lib/sysusers.d/dcd.conf"
    sandbox.spawn(["unshare", "-r", "systemd-sysusers", f"--root={root}", file]).finish()
    units = "".join(unit.read_text() for unit in installed.units("system").iterdir())
    (account,) = set(re.findall(r"(?m)^(?:User|Group|SocketGroup)=(.*)", units))
    assert re.fullmatch(rf"{account}:.*/nologin\n", (root / "etc/passwd").read_text())
    assert (root / "etc/group").read_text().startswith(f"{account}:")


def test_user_units_activate_reload_restart_and_stop(manager, installed):
    def serves():
        manager.spawn(installed.path("bindir") / "dcctl", "status").finish()
        return manager.show("MainPID")

    manager.override("haste", "RestartSec=0")
    manager.start()
    manager.systemctl("start", "dcd.socket").finish()
    assert manager.show("ActiveState") == "inactive"
    first = serves()
    manager.systemctl("start", "dcd").finish()
    eventually(lambda: manager.show("StatusText"), "a status line")

    file = manager.home / "config/dcd/dcd.yaml"
    file.write_text("per_user: {groups: 7}\n")
    manager.systemctl("reload", "dcd").finish()
    eventually(lambda: "per_user.groups 7" in manager.log.read_text(), "the reload")
    file.write_text("per_user: {gruops: 7}\n")
    assert manager.systemctl("reload", "dcd").wait() != 0
    assert "unknown key 'gruops'" in manager.log.read_text()
    assert serves() == first

    file.write_text("")
    manager.systemctl("kill", "--signal=KILL", "dcd").finish()
    eventually(lambda: manager.show("MainPID") not in ("0", first), "a restart")
    assert serves() != first

    manager.systemctl("stop", "dcd").finish()
    assert (manager.show("Result"), manager.show("MainPID")) == ("success", "0")
    assert serves() != "0", "the socket outlasts the daemon"
    manager.systemctl("stop", "dcd.socket", "dcd").finish()
    assert not (manager.home / "dcd/dcd.sock").exists()


def test_job_crosses_nodes_within_the_system_units_filters(sandbox, manager, installed):
    filters = FILTER.findall((installed.units("system") / "dcd.service").read_text())
    # LeakSanitizer traces its own process, which the filter forbids.
    manager.override("filters", *filters, "Environment=ASAN_OPTIONS=detect_leaks=0")
    nodes = [{"name": f"node{n}", "address": "127.0.0.1", "port": 7000 + n} for n in range(2)]
    key, file = sandbox.path / "key", sandbox.path / "cluster.yaml"
    cluster = {"nodes": nodes, "key_file": write_key(key)}
    shutil.chown(key, NOBODY)
    network = {"devices": ["lo"], "transports": ["tcp"]}
    file.write_text(json.dumps({"cluster": cluster, "network": network}))
    (manager.units / "node@.service").write_text(
        "[Service]\nType=notify\n"
        f"ExecStart={installed.path('bindir')}/dcd --config {file} --node node%i --socket %t/%i\n"
    )
    example = shutil.copy(BUILD / "client/examples/first", sandbox.path)
    manager.start()
    manager.systemctl("start", "node@0", "node@1").finish()
    pid = manager.show("MainPID", "node@0.service")
    manager.spawn("grep", "-P", r"^Seccomp:\t2", f"/proc/{pid}/status").finish()
    job = {"DC_JOB": "job", "WORLD_SIZE": 2, "LD_LIBRARY_PATH": installed.path("libdir")}
    ranks = [
        manager.spawn(example, env={**job, "RANK": n, "DC_SOCKET": manager.home / str(n)})
        for n in range(2)
    ]
    assert [rank.finish() for rank in ranks] == ["1\n", "1\n"]
    manager.systemctl("stop", "node@0", "node@1").finish()
    assert manager.show("Result", "node@0.service") == "success"
