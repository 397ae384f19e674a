"""PyTorch jobs on two nodes that lose and gain ranks."""

import pytest
from launching import Checks, checks_of

CHECKS = [
    f"{module}.{check}"
    for module in ("membership", "naming", "surviving", "replicas")
    for check in checks_of(f"{module}.py")
]


@pytest.fixture(scope="module")
def checks():
    made = Checks("forked.py", nodes=2, ranks=1, env={"TORCHFT_USE_OTEL": "false"})
    yield made
    made.close()


@pytest.mark.parametrize("check", [*CHECKS, "exit"])
def test_elastic(checks, check):
    checks.expect(check)
