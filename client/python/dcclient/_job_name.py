"""Names a job whose ranks meet through a framework's own rendezvous."""

import os
import re
import secrets
import sys
from pathlib import Path

ID_DIGITS = 16  # dcctl knows an id by its length, and lets people leave it out
_LONGEST_STEM = 255 - len("-") - ID_DIGITS  # in bytes


def new_job_name() -> str:
    """A name that people recognize, and an id that keeps the job apart from any other."""
    given = os.environ.get("DC_JOB") or _script_name()
    printable = "".join(each if each.isprintable() else "?" for each in given)
    stem = printable.encode()[:_LONGEST_STEM].decode(errors="ignore")
    return f"{stem}-{secrets.token_hex(ID_DIGITS // 2)}"


def _script_name() -> str:
    """Not from sys.argv, which programs rewrite. A spawned process has its parent's __main__."""
    main = sys.modules.get("__main__")
    name = getattr(getattr(main, "__spec__", None), "name", "__main__").removesuffix(".__main__")
    file = getattr(main, "__file__", None) or "<stdin>"
    if name == "__main__" and file != "<stdin>":
        path = Path(file)
        name = path.absolute().parent.name if path.stem == "__main__" else path.stem
    # The name will be typed in a shell, as an argument that must not look like an option.
    name = re.sub(r"[^\w.+-]", "_", name).lstrip("-")
    return "python" if name in ("", "__main__") else name
