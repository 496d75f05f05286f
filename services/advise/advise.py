"""`headpond advise`. The command has checked the arguments, and has the help for them."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from pathlib import Path

from advice import advise
from advice_page import as_page
from advice_text import as_json, as_text
from darshan_log import Failure, printable, read_logs


def check_page_path(path: str, logs: list[str]) -> None:
    same = os.path.exists(path) and any(os.path.exists(log) and os.path.samefile(path, log) for log in logs)
    if same or path.endswith((".darshan", ".darshan_partial")):
        raise Failure(f"--html would overwrite the log {printable(path)}\nGive it a name like advice.html.")


def main() -> int:
    parser = argparse.ArgumentParser(prog="headpond advise")
    parser.add_argument("logs", nargs="+")
    parser.add_argument("--nodes", type=int)
    parser.add_argument("--html")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    for number in (signal.SIGPIPE, signal.SIGINT, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    try:
        if arguments.html:
            check_page_path(arguments.html, arguments.logs)
        advice = advise(read_logs(arguments.logs), arguments.nodes)
        if arguments.html:
            Path(arguments.html).write_text(as_page(advice), encoding="utf-8")
        with open(1, "w", encoding="utf-8", closefd=False) as output:
            print(as_json(advice) if arguments.json else as_text(advice), file=output)
        return 0
    except Failure as failure:
        message = str(failure)
    except OSError as error:
        message = f"cannot use {printable(error.filename or 'the output')}: {error.strerror}"
    print("headpond:", message.replace("\n", "\n          "), file=sys.stderr)
    return 1


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("headpond: advise needs Python 3.10 or later as python3 on PATH")
    sys.exit(main())
