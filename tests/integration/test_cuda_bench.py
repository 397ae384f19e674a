"""What measures a GPU: dcctl bench --device, and the benchmark. No speed is judged."""

import json
import re
import signal
import sys

import pytest
from support.build import BUILD, ROOT
from support.cuda import (
    UNDER_MPS,
    contexts,
    cuda_program,
    driver_env,
    essential,
    needs_cuda,
    needs_double,
)
from support.dcctl import Dcctl, dcctl_on
from support.process import PATIENCE

pytestmark = needs_cuda

BRIEF = ("--sizes", "8,100K", "--time", "1ms")


@pytest.fixture
def dcctl(sandbox):
    return Dcctl(sandbox)


# ---- dcctl bench --device


@essential
@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("operation", ["all-reduce", "all-to-all"])
def test_an_operation_on_a_device_is_timed_and_checked(dcctl, operation, nodes):
    options = ["--device", 0, "--nodes", nodes, "--json", *BRIEF]
    report = json.loads(dcctl.run("bench", operation, *options, env=driver_env()).stdout)
    assert [report[key] for key in ("memory", "device", "nodes")] == ["cuda", 0, nodes]
    assert [(row["bytes"], row["wrong_elements"]) for row in report["results"]] == [
        (8, 0),
        (100 << 10, 0),
    ]


@needs_double
def test_every_rank_uses_the_device_that_is_named(start_cluster):
    cluster = start_cluster(config={"cuda": {"keep_contexts": True}}, env=driver_env())
    dcctl = Dcctl(cluster.sandbox, cluster.daemons[0].socket)
    output = dcctl.run("bench", "all-reduce", "--device=1", *BRIEF, env=driver_env()).stdout
    assert "cuda memory on GPU 1" in output
    assert contexts(cluster.daemons[0].process) == [1]


@needs_double
def test_a_wrong_element_on_a_device_fails_the_run(start_cluster):
    command = [BUILD / "tests/bench/faulty-dcctl", "bench", "all-reduce", "--launched"]
    job = start_cluster(env=driver_env()).launch(
        [*command, "--device=0", "--sizes=100KB", "--time=1ms"],
        ranks=2,
        env=driver_env(FAULT="works-once"),
    )
    assert [rank.wait() for rank in job] == [1, 1]
    assert "50000 elements were wrong" in job[0].stderr


@pytest.mark.parametrize(
    ("options", "status", "complaint"),
    [
        (["--device=gpu"], 2, "--device: 'gpu' is not the number of a GPU"),
        (["--device=-1"], 2, "--device: '-1' is not the number of a GPU"),
        (["--device=4294967296"], 2, "is not the number of a GPU"),
        (["--device=0", "--memory=malloc"], 2, "--memory malloc is on the host"),
        (["--device=99"], 1, "device 99"),
    ],
)
def test_a_bad_device_is_explained(dcctl, options, status, complaint):
    process = dcctl.run("bench", "all-reduce", *options, *BRIEF, status=status, env=driver_env())
    assert complaint in process.stderr and process.stdout == ""


# ---- The benchmark


@essential
def test_mps_is_on_exactly_where_the_results_say_so(start_cluster):
    """A client that cannot reach its MPS server goes on without one."""
    cluster = start_cluster(config={"cuda": {"keep_contexts": True}}, env=driver_env())
    cluster.run([cuda_program("benchmark/rank"), "dc", "all-reduce:8"], 1, env=driver_env())
    assert [device["mps"] for device in dcctl_on(cluster).json("status")["devices"]] == [UNDER_MPS]


@pytest.fixture
def benchmark(sandbox):
    """Starts it on the rows that match."""

    def start(only, **env):
        command = [sys.executable, "-m", "check", "benchmark", "--output", sandbox.path]
        command += ["--patience", int(2 * PATIENCE), "--only", only]
        env = driver_env(PYTHONPATH=ROOT / "tests/cuda", DCD_BUILD=BUILD, **env)
        return sandbox.spawn(command, env)

    return start


@needs_double
def test_the_benchmark_checks_every_row_and_on_the_double_times_only_gates(benchmark, sandbox):
    output = benchmark(", (dc|copy)( under MPS)?$").finish(4 * PATIENCE)
    tables = re.findall(r"^CUDA test double, (\w+) MPS\n.*\n((?:.{36} {3}.*\n)+)", output, re.M)
    assert [(mode, table.count("\n")) for mode, table in tables] == [("without", 18), ("under", 18)]
    for _, table in tables:
        gates = re.findall(r"^gate after a (\d+) ms kernel .* \(at most 50\)$", table, re.M)
        assert gates == ["1", "10", "100"]
        assert re.search(r"^gate after a 100 ms kernel +[\d.]+ us .*: (met|MISSED)", table, re.M)
        others = re.findall(
            r"^(?!gate).{36} +correct +(correct|-)(  not measured.*)?$", table, re.M
        )
        assert len(others) == 15
    records = map(json.loads, (sandbox.path / "results.jsonl").read_text().splitlines())
    timed = [record for record in records if "value" in record]
    assert timed and all(row["check"].startswith("gate") and row["value"] > 0 for row in timed)


@needs_double
def test_a_row_is_kept_as_it_arrives_and_a_signal_ends_the_benchmark(benchmark, sandbox):
    process = benchmark(", dc( under MPS)?$", TMPDIR=Dcctl(sandbox).temporary)
    process.expect(r"^passed +all-reduce, 256 MiB, 2 ranks, dc: correct$")
    assert "2 ranks, dc" in (sandbox.path / "results.jsonl").read_text()
    process.signal(signal.SIGTERM)
    assert process.wait() == 1
    assert "NOT RUN gate after a 100 ms kernel, dc under MPS" in process.stdout
    assert Dcctl(sandbox).leftovers() == []


@needs_double
def test_a_row_that_fails_costs_no_other(benchmark):
    """The first launch of a kernel faults, and a gate needs none."""
    process = benchmark(
        "^(strided.*|gate after a 1 ms.*|all-reduce, 128.*), dc$", CUDA_DOUBLE_FAULT_AT=1
    )
    assert process.wait() == 1
    assert re.findall(r"^(passed|FAILED) +(\w+)", process.stdout, re.M) == [
        ("FAILED", "all"),
        ("FAILED", "strided"),
        ("passed", "gate"),
    ]


@needs_double
def test_a_row_of_the_ranks_kernels_fails_if_the_daemons_ran(benchmark):
    process = benchmark("^latency, 128 B, 2 ranks, dc, ranks'", DC_SUBMIT="socket")
    assert process.wait() == 1
    reason = "the daemon's kernels ran instead: DC_SUBMIT is socket in rank 0"
    assert re.search(f"^FAILED +latency.*: {reason}$", process.stdout, re.M)
    assert "The ranks' kernels FAILED: 1 of their checks" in process.stdout


@pytest.mark.long
@needs_double
@pytest.mark.slow
def test_the_benchmark_checks_every_row_of_the_ranks_kernels(benchmark):
    output = benchmark(", (dc|copy), (ranks' kernels|a GPU each)").finish(8 * PATIENCE)
    tables = re.findall(
        r"^CUDA test double, the ranks' (.*)\n.*\n((?:.{36} {3}.*\n)+)", output, re.M
    )
    assert [title for title, _ in tables] == ["kernels under MPS", "kernels, a GPU each"]
    for _, table in tables:
        rows = re.findall(r"^.{36} +correct +(correct|-)(  not measured.*)?$", table, re.M)
        assert len(rows) == table.count("\n") == 2 * 15 + 24
        assert re.search(r"^latency, 128 B, 4 ranks .*\(at most 10 us\)$", table, re.M)
    assert "are NOT PROVEN: 108 checks passed, but on the driver's double" in output
