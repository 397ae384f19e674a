"""A throw-away copy of this machine's system, with a real systemd as its process 1."""

from pathlib import Path

from support.process import Process, eventually
from support.site import Site
from support.user_manager import children, make_cgroup, remove_cgroup

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class Machine:
    """One of a Site's hosts. It sees the folder `shared` as /mnt."""

    def __init__(self, site: Site, name: str, shared: Path) -> None:
        self.name = name
        self.sandbox = site.sandbox
        self.cgroup = make_cgroup(f"{self.sandbox.path.name}-{name}")
        folder = self.sandbox.path / name
        folder.mkdir()
        boot = [Path(__file__).with_name("machine.sh"), folder, shared]
        join = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', self.cgroup]
        self.process = self.sandbox.spawn([*join, *site.on(name), *boot], name=name)

    def _init(self) -> int | None:
        """None until systemd runs, since before that its root is still this machine's."""
        assert self.process.status is None, self.process.describe()
        for pid in children(self.process.pid):
            if Path(f"/proc/{pid}/root/run/systemd/private").exists():
                return pid if Path(f"/proc/{pid}/comm").read_text() == "systemd\n" else None
        return None

    def start(self, script: str, user: str = "root") -> Process:
        enter = ["nsenter", f"--target={eventually(self._init, 'systemd')}", "--all"]
        become = [
            "setpriv",
            f"--reuid={user}",
            "--regid=0" if user == "root" else "--regid=nogroup",
        ]
        shell = ["env", "-i", f"PATH={PATH}", "sh", "-ec", f"cd /tmp; {script}"]
        return self.sandbox.spawn([*enter, *become, "--init-groups", *shell], name=self.name)

    def run(self, script: str, user: str = "root") -> str:
        return self.start(script, user).finish()

    def close(self) -> None:
        self.process.close()
        remove_cgroup(self.cgroup)
