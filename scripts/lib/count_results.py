"""Prints how many cases of a JUnit XML file passed, failed and were skipped."""

import sys
from xml.etree import ElementTree


def main() -> None:
    # pytest lists a test a second time when its fixtures fail after it did.
    outcomes: dict[tuple[str | None, str | None], set[str]] = {}
    for case in ElementTree.parse(sys.argv[1]).iter("testcase"):
        tags = outcomes.setdefault((case.get("classname"), case.get("name")), set())
        tags.update(child.tag for child in case)
    failed = sum(bool(tags & {"failure", "error"}) for tags in outcomes.values())
    skipped = sum("skipped" in t and not t & {"failure", "error"} for t in outcomes.values())
    print(len(outcomes) - failed - skipped, failed, skipped)


if __name__ == "__main__":
    main()
