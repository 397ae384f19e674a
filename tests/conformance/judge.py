"""Turns reference cases into questions for the executor, and judges its answers."""

import argparse
import collections
import json
import math
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

# The dc_type, and the code of Python's struct module.
TYPES = {"f32": (1, "f"), "f64": (2, "d"), "i32": (10, "i"), "i64": (12, "q")}
RULE_ERRORS = {
    "conflict": "conflicting batch axes",
    "zero_dim": "has 0 dimensions",
    "no_tensors": "has no tensors",
}


class Refusal(str):
    """The library's message, in place of an answer."""


def words(values):
    return " ".join(str(int(value)) for value in [len(values), *values])


def placements(names):
    text = ",".join(names)
    if len(text.split()) != 1 or len(text) > 255:
        raise ValueError(f"{names} are no placements")
    return text


class LocalShape:
    ranks = 0

    def __init__(self, case):
        lists = " ".join(words(case[key]) for key in ("mesh", "shape", "coord"))
        self.question = f"piece {lists} {placements(case['placements'])}"
        self.expected = [[case["local_shape"], case["offset"]]]

    def is_right(self, answer, expected):
        return answer == expected


class Rule:
    ranks = 0

    def __init__(self, case):
        inputs, outputs, axes = case["inputs"], case["outputs"], range(len(case["mesh"]))
        direction = {"forward": "forward", "reverse": "reverse"}[case["direction"]]
        self.question = f"infer {words(case['mesh'])} {direction} {len(inputs)} {len(outputs)}"
        for tensor in inputs + outputs:
            shape, mapping = tensor["shape"], tensor["dims_mapping"]
            if len(shape) != len(mapping):
                raise ValueError(f"{mapping} does not fit the shape {shape}")
            partial = [axis in tensor.get("partial", []) for axis in axes]
            self.question += f" {words(shape)} {words(mapping)} {words(partial)}"
        if "error" in case:
            self.expected = [Refusal(RULE_ERRORS[case["error"]])]
        else:
            self.expected = [case["expect"]["inputs"] + case["expect"]["outputs"]]

    def is_right(self, answer, expected):
        if isinstance(expected, Refusal):
            return isinstance(answer, Refusal) and expected in answer
        return answer == expected


class Redistribution:
    def __init__(self, case):
        number, self.code = TYPES[case["dtype"]]
        self.ranks = math.prod(case["mesh"])
        if not 0 < self.ranks == len(case["inputs"]) == len(case["outputs"]):
            raise ValueError(f"the mesh has {self.ranks} ranks, and each needs its own tensors")
        self.question = f"redistribute {words(case['mesh'])} {number} {words(case['shape'])}"
        self.question += f" {placements(case['src'])} {placements(case['dst'])}"
        for tensor in case["inputs"]:
            data = struct.pack(f"{math.prod(tensor['shape'])}{self.code}", *tensor["data"])
            self.question += f" {words(tensor['shape'])} {words(data)}"
        self.expected = [[tensor["shape"], tensor["data"]] for tensor in case["outputs"]]

    def is_right(self, answer, expected):
        if isinstance(answer, Refusal):
            return False
        answer[1] = [value for (value,) in struct.iter_unpack(self.code, bytes.fromhex(answer[1]))]
        return answer == expected


def parse(line):
    """Returns the case's id and the case."""
    case = json.loads(line)
    for key, kind in ("coord", LocalShape), ("direction", Rule), ("src", Redistribution):
        if key in case:
            return case.get("id"), kind(case)
    raise ValueError("it is in none of the three formats")


def read_answers(path, count):
    """Cases that the executor did not live to finish get a refusal."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    lines += ["error the executor gave no answer"] * (count - len(lines))
    return [Refusal(line[6:]) if line.startswith("error ") else json.loads(line) for line in lines]


def execute(cases, ranks, options):
    """Returns each case's answers by rank, and whether the executor ended well."""
    with tempfile.TemporaryDirectory(prefix="dcd-conformance-") as name:
        folder = Path(name)
        (folder / "questions").write_text("".join(case.question + "\n" for case in cases))
        command = [options.build / "tests/conformance/executor", folder / "questions", folder]
        if ranks:
            launch = ["run", "-n", str(ranks), "--nodes", str(min(options.nodes, ranks)), "--"]
            command = [options.build / "client/dcctl/dcctl", *launch, *command]
        environment = {"DC_TIMEOUT": "60", **os.environ, "RANK": "0"}
        status = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL).returncode
        by_rank = [read_answers(folder / str(rank), len(cases)) for rank in range(ranks or 1)]
    return zip(*by_rank, strict=True), status == 0


def find_fault(case, answers):
    for rank, (answer, expected) in enumerate(zip(answers, case.expected, strict=True)):
        if not case.is_right(answer, expected):
            who = f"rank {rank} " if case.ranks else ""
            return f"{who}got {answer!r:.400}, not {expected!r:.400}"
    return None


def load(files):
    """Returns named cases by their number of ranks, and how many lines were no cases."""
    jobs, malformed = collections.defaultdict(list), 0
    for file in files:
        for number, line in enumerate(file.read_text(encoding="utf-8-sig").split("\n"), 1):
            try:
                if line.strip():
                    name, case = parse(line)
                    jobs[case.ranks].append((f"{file}:{number}: {name!r}", case))
            except (ValueError, KeyError, TypeError, OverflowError, struct.error) as error:
                print(f"{file}:{number}: malformed case: {error!r}")
                malformed += 1
    return jobs, malformed


def main():
    parser = argparse.ArgumentParser(prog="conformance", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--nodes", type=int, default=1, metavar="K")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.nodes < 1:
        parser.error("--nodes takes a number from 1")
    try:
        jobs, failed = load(options.files)
    except (OSError, UnicodeError) as error:
        parser.error(str(error))
    passed, healthy = 0, True
    for ranks, named in sorted(jobs.items()):
        results, ended_well = execute([case for _, case in named], ranks, options)
        healthy &= ended_well
        for (name, case), answers in zip(named, results, strict=True):
            if fault := find_fault(case, answers):
                print(f"{name}: {fault}")
            failed += bool(fault)
            passed += not fault
    print(f"{passed} passed, {failed} failed")
    if not healthy:
        sys.exit("conformance: the executor or a daemon ended badly")
    if not passed and not failed:
        sys.exit("conformance: there were no cases")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
