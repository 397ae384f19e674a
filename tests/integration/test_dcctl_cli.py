"""dcctl's command line, and the commands that need no daemon."""

import re
import shlex
import stat

import pytest
from support.build import DCCTL, ROOT
from support.dcctl import Dcctl


@pytest.fixture
def dcctl(sandbox):
    return Dcctl(sandbox)


def commands(dcctl):
    return re.findall(r"^  (\w+)  +[A-Z]", dcctl.run("--help").stdout, re.MULTILINE)


def test_version(dcctl):
    version = re.search(r"version: '(.*?)'", (ROOT / "meson.build").read_text())[1]
    assert dcctl.run("--version").stdout == f"dcctl {version}\n"


def test_every_command_has_help_with_examples_and_is_in_the_manual(dcctl):
    manual = (ROOT / "docs/dcctl.md").read_text()
    names = commands(dcctl)
    assert {"run", "bench", "status"} < set(names)
    for name in names:
        text = dcctl.run(name, "--help").stdout
        assert text.startswith(f"Usage: dcctl {name}")
        assert f"dcctl {name}" in text.partition("\nExamples\n")[2]
        assert f"dcctl {name}" in manual
        for option in re.findall(r"^ +(?:-\w, )?(--[\w-]+)", text, re.MULTILINE):
            assert option in manual, f"{name} {option}"


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("", "a command is needed"),
        ("staus", "unknown command 'staus'"),
        ("--json status", "the command comes first"),
        ("status --jsn", "unknown option '--jsn'"),
        ("status -x", "unknown option '-x'"),
        ("status --json=yes", "--json takes no value"),
        ("status --socket", "--socket needs a value"),
        ("status --socket ''", "--socket: the value is empty"),
        ("status now", "unexpected argument 'now'"),
        ("run true", "needs the number of ranks"),
        ("run -n 2", "run needs PROGRAM"),
        ("run -n 0 true", "--ranks: 0 is not between 1 and 4096"),
        ("run -n -1 true", "--ranks: "),
        ("run -n 2x true", "--ranks: "),
        ("run -n 99999999999999999999999 true", "--ranks: "),
        ("run -n 2 --nodes 3 true", "3 nodes need at least as many ranks"),
        ("run -n 600 --nodes 2 true", "up to 256 ranks of a job, not 300"),
        ("bench", "one of all-reduce, all-to-all,"),
        ("bench all-red", "'all-red' is not one of all-reduce,"),
        ("bench all-reduce --type float", "--type: 'float' is not one of float32,"),
        ("bench all-reduce --sizes 8,,16", "--sizes: "),
        ("bench all-reduce --sizes 1M..1K", "the range 1 MiB..1 KiB runs backwards"),
        ("bench all-reduce --sizes 15T", "do not fit in this machine's"),
        ("bench all-reduce --sizes 1..8E", "an operation takes up to 16 TiB"),
        (f"bench all-reduce --sizes {'1..1M,' * 13}8", "up to 256 sizes"),
        ("top --interval 0", "the shortest is 10ms"),
        ("'\x1b[2J\n'", "unknown command '?[2J?'"),
    ],
)
def test_a_bad_command_line_is_explained(dcctl, line, complaint):
    process = dcctl.run(*shlex.split(line), status=2)
    assert complaint in process.stderr and "--help" in process.stderr
    assert process.stdout == ""


@pytest.mark.parametrize("command", ["status", "jobs", "top"])
def test_without_a_daemon(dcctl, command):
    process = dcctl.run(command, "--json", status=3)
    assert f"no daemon at {dcctl.env['DC_SOCKET']}" in process.stderr
    assert process.stdout == ""


def test_output_that_cannot_be_written_is_a_failure(dcctl):
    process = dcctl.run("-c", f"exec {DCCTL} --help > /dev/full", program="sh", status=1)
    assert "No space left" in process.stderr


def test_keygen_writes_a_private_key_and_never_replaces_one(dcctl):
    first, second = dcctl.temporary / "first", dcctl.temporary / "second"
    dcctl.run("keygen", first)
    dcctl.run("keygen", second)
    key = first.read_bytes()
    assert stat.S_IMODE(first.stat().st_mode) == 0o600
    assert len(bytes.fromhex(key.decode())) == 32 and key != second.read_bytes()
    assert "exists" in dcctl.run("keygen", first, status=1).stderr
    assert first.read_bytes() == key
    assert "No such file" in dcctl.run("keygen", dcctl.temporary / "a/b", status=1).stderr


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("dcctl stat", "status"),
        ("dcctl bench all-to", "all-to-all all-to-all-v"),
        ("dcctl bench all-reduce --type bf", "bfloat16"),
        ("dcctl bench --me", "--memory"),
        ("dcctl run -n 4", ""),
    ],
)
def test_bash_completion(dcctl, line, expected):
    script = f"""
        source <({DCCTL} completion bash)
        COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _dcctl dcctl "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[*]}}"
    """
    assert dcctl.run("-c", script, program="bash").stdout.strip() == expected


def test_zsh_completion(dcctl):
    (dcctl.temporary / "_dcctl").write_text(dcctl.run("completion", "zsh").stdout)
    with dcctl.on_terminal("-f", program="zsh") as terminal:
        terminal.type(f"fpath+={dcctl.temporary}; autoload compinit; compinit -uD; PS1=$((6*7))=\n")
        terminal.expect("42=")
        terminal.type("dcctl be\tall-g\t--mem\tma\t\x01print -r - seen \n")
        terminal.expect("\nseen dcctl bench all-gather --memory=malloc")
        terminal.type("exit\n")
        terminal.process.finish()
