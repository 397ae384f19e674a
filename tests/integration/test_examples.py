"""The programs of client/examples. All but the first check their own results."""

import pytest
from support.build import BUILD

EXAMPLES = BUILD / "client/examples"


def test_first(cluster):
    assert cluster.run([EXAMPLES / "first"], 4) == ["6\n"] * 4


@pytest.mark.parametrize(
    ("name", "summary"),
    [
        ("pipeline", "16 micro-batches passed through 3 stages\n"),
        ("experts", "1536 tokens went through 6 experts\n"),
        ("overlap", "8 layers were averaged over 3 ranks\n"),
    ],
)
def test_example(cluster, name, summary):
    assert "".join(cluster.run([EXAMPLES / name], 3)) == summary
