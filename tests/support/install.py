"""The build, installed into a test's folder."""

import json
from pathlib import Path

from support.build import BUILD


class Installation:
    """Staged with DESTDIR, since another prefix would take another build."""

    def __init__(self, sandbox):
        listed = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
        self.options = {option["name"]: option["value"] for option in listed}
        self.stage = sandbox.path / "stage"
        self.prefix = self.path("prefix")
        self._sandbox = sandbox
        self.install()

    def path(self, option):
        """Where one of Meson's folders, such as libdir, was staged."""
        folder = Path(self.options["prefix"], self.options[option])
        return self.stage / folder.relative_to("/")

    def install(self):
        command = ["meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", self.stage]
        self._sandbox.spawn(command).finish()

    def units(self, scope):
        """The folder of the "system" or "user" units, with their paths turned to the stage."""
        folder = self.prefix / "lib/systemd" / scope
        service = folder / "dcd.service"
        service.write_text(service.read_text().replace('"/', f'"{self.stage}/'))
        return folder
