"""Turns the C headers into cffi's declarations, so that Python never restates a prototype.

Usage: declare.py OUTPUT HEADER...
"""

import re
import sys
from pathlib import Path

import cffi

_CPLUSPLUS = re.compile(r"^#ifdef __cplusplus$.*?^#endif$", re.MULTILINE | re.DOTALL)
_INTEGER_MACRO = re.compile(r"#define (\w+) \(?(-?\d+)\)?(\s*/\*.*\*/)?")


def declarations(header: str) -> str:
    """The header without the directives that cffi cannot read: all but integer macros."""
    lines = []
    for line in _CPLUSPLUS.sub("", header).splitlines():
        if macro := _INTEGER_MACRO.fullmatch(line):
            lines.append(f"#define {macro[1]} {macro[2]}")
        elif not line.startswith("#"):
            lines.append(line)
    return "\n".join(lines)


def main(output: str, *headers: str) -> None:
    ffi = cffi.FFI()
    for header in headers:
        ffi.cdef(declarations(Path(header).read_text()))
    ffi.set_source("dcclient._declarations", None)
    ffi.emit_python_code(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
