"""Replays what scripts/fuzz has kept: a corpus for each parser, and the inputs that found bugs."""

import re

import pytest
from fuzz.corpus import CORPORA, FINDINGS, unpack
from support.build import BUILD


def replay(sandbox, target, files):
    """Returns how many inputs got deep into the daemon."""
    env = {"FUZZ_TARGET": target, "TMPDIR": sandbox.path}
    output = sandbox.spawn([BUILD / "tests/fuzz/fuzzer", *files], env).finish()
    return int(re.search(rf"^{len(files)} inputs, (\d+) deep$", output, re.M)[1])


@pytest.mark.parametrize("target", sorted(file.name for file in CORPORA.iterdir()))
def test_corpus(sandbox, target):
    deep = replay(sandbox, target, unpack(target, sandbox.path / "corpus"))
    assert deep > 0, f"the corpus no longer fits the protocol; run scripts/fuzz --keep {target}"


@pytest.mark.parametrize("finding", sorted(FINDINGS.iterdir()), ids=lambda file: file.name)
def test_finding(sandbox, finding):
    replay(sandbox, finding.name.partition("-")[0], [finding])
