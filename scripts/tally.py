"""Prints one line that sums up JUnit reports. A missing or empty report counts as a failure."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    skipped = case.find("skipped")
    if skipped is None:
        return "passed"
    # CTest reports a test whose program is missing in the same way as one that chose to skip.
    could_not_run = case.get("status") == "notrun" and not skipped.get("message", "").startswith("SKIP_")
    return "failed" if could_not_run else "skipped"


def outcomes(report: Path) -> list[str]:
    cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    if not cases:
        print(f"no test is recorded in {report}", file=sys.stderr)
        return ["failed"]
    return [outcome(case) for case in cases]


def main() -> int:
    counts = Counter(result for report in sys.argv[1:] for result in outcomes(Path(report)))
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
