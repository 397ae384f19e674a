"""A corpus is kept as one file, with an input on each line in base64; libFuzzer wants a folder.

Usage: corpus.py pack|unpack TARGET FOLDER
"""

import base64
import sys
from pathlib import Path

CORPORA = Path(__file__).resolve().parent / "corpora"
FINDINGS = CORPORA.with_name("findings")  # inputs that once found a bug, as TARGET-what-it-does


def unpack(target: str, folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    files = []
    for number, line in enumerate((CORPORA / target).read_text().splitlines(), 1):
        files.append(folder / f"line-{number}")
        files[-1].write_bytes(base64.b64decode(line, validate=True))
    return files


def pack(target: str, folder: Path) -> None:
    lines = sorted(base64.b64encode(file.read_bytes()) + b"\n" for file in folder.iterdir())
    assert lines, f"{folder} is empty"
    (CORPORA / target).write_bytes(b"".join(lines))


if __name__ == "__main__":
    {"pack": pack, "unpack": unpack}[sys.argv[1]](sys.argv[2], Path(sys.argv[3]))
