"""A pytest plug-in that reports to the runner, in lines of PREFIX and a JSON object.

With --collect-only it lists the tests. Otherwise it runs those in the JSON list $DCD_CHECK_TESTS.
"""

import json
import os

import pytest

from .checks import PREFIX
from .results import FAILED, PASSED, SKIPPED

MARKS = "essential", "rank_kernels"


def skip_reason(item):
    """Why the test will be skipped, if that is known already. It then needs no process."""
    marks = [mark for mark in item.iter_markers("skipif") if mark.args[0] is True]
    return marks[0].kwargs["reason"] if marks else None


class Reporter:
    def __init__(self, config):
        self._config = config
        self._reports = []

    def _tell(self, **fields):
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        terminal.write(f"\n{PREFIX}{json.dumps(fields)}\n", flush=True)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        if self._config.option.collectonly:
            for item in items:
                marks = {name: item.get_closest_marker(name) is not None for name in MARKS}
                self._tell(test=item.nodeid, skip=skip_reason(item), **marks)
        else:
            wanted = json.loads(os.environ["DCD_CHECK_TESTS"])
            items[:] = [item for item in items if item.nodeid in wanted]

    def pytest_runtest_logreport(self, report):
        self._reports.append(report)

    def pytest_runtest_logfinish(self, nodeid):
        reports, self._reports = self._reports, []
        verdict, detail = PASSED, ""
        if any(report.failed for report in reports):
            verdict = FAILED
        elif skipped := [report for report in reports if report.skipped]:
            verdict, detail = SKIPPED, skipped[0].longrepr[2].removeprefix("Skipped: ")
        seconds = round(sum(report.duration for report in reports), 2)
        self._tell(test=nodeid, verdict=verdict, detail=detail, seconds=seconds)


def pytest_configure(config):
    config.pluginmanager.register(Reporter(config))
