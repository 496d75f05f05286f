"""The advice as the top of a batch script, and as JSON."""

from __future__ import annotations

import json
import os
import re
import shlex
import textwrap

from advice import MIB, Advice, ancestors
from darshan_log import printable
from file_roles import File, Role

MAX_LISTED = 10
HEADINGS = {
    Role.SCRATCH: "Scratch, which need not be staged out. Add a --bb-stage-out for any that you want to keep",
    Role.SHARED: "Written, and used by several nodes. Have the program keep these in $HEADPOND_SHARED",
    Role.BUFFERED: "In a buffer already. The log does not show how they were staged, so keep those flags",
    Role.OTHER: "Left where they are",
}


def format_size(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{size:.0f} B"


def format_seconds(seconds: float) -> str:
    return (
        f"{seconds:.0f} s" if seconds >= 100 else f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds:.4f} s"
    )


def counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'' if count == 1 else 's'}"


def title(advice: Advice) -> str:
    main = max(advice.logs, key=lambda log: (log.ranks, log.seconds))
    more = f", and {counted(len(advice.logs) - 1, 'other log')}" if len(advice.logs) > 1 else ""
    return f"{printable(main.command[:200])} ({counted(main.ranks, 'rank')}{more})"


def time_at_stake(advice: Advice) -> str:
    share = advice.seconds_at_stake / advice.run_seconds if advice.run_seconds else 0
    return (
        f"I/O time at stake: {format_seconds(advice.seconds_at_stake)}, {share:.0%} of a run of "
        f"{format_seconds(advice.run_seconds)}. All I/O took {format_seconds(advice.io_seconds)}."
    )


def route(source: str, destination: str) -> str:
    return ":".join(path.replace("%", "%%").replace(":", "\\:") for path in (source, destination))


def uses_shared_tree(advice: Advice) -> bool:
    return any(file.role == Role.SHARED or "/.headpond-shared/" in file.path for file in advice.files)


def options(advice: Advice) -> list[str]:
    """As sbatch takes them on its command line, one word each."""
    if not advice.size_bytes:
        return []
    mebibytes = advice.size_bytes // MIB
    return [
        f"--bb-size={mebibytes}M" if mebibytes % 1024 else f"--bb-size={mebibytes // 1024}G",
        *(["--bb-shared"] if uses_shared_tree(advice) else []),
        *(f"--bb-stage-in={route(*paths)}" for paths in advice.routes_in()),
        *(f"--bb-stage-out={route(*paths)}" for paths in advice.routes_out()),
    ]


def directive(option: str) -> str:
    """sbatch has quoting of its own, in which a backslash escapes even between quotes."""
    if "=" not in option:
        return f"#SBATCH {option}"
    name, value = option.split("=", 1)
    if not re.fullmatch(r"[\w@%+=:,./-]+", value, re.ASCII):
        value = '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'
    return f"#SBATCH {name}={value}"


def comment(text: str) -> list[str]:
    return textwrap.wrap(text, 110, initial_indent="# ", subsequent_indent="#   ", break_long_words=False)


def directories_for(advice: Advice, variable: str, files: list[File]) -> str:
    """The words that make `mkdir -p` prepare for the files."""
    directories = {os.path.dirname(file.path) for file in files}
    directories -= {advice.root, *(above for directory in directories for above in ancestors(directory))}
    return " ".join(f'"${variable}"/' + shlex.quote(advice.in_buffer(path)) for path in sorted(directories))


def set_up_shared_tree(advice: Advice) -> list[str]:
    if not (files := advice.having(Role.SHARED)):
        return []
    words = directories_for(advice, "HEADPOND_SHARED", files)
    lines = [f'# For files that several nodes use, it needs "$HEADPOND_SHARED" in place of {advice.root}.']
    return lines + ([f"mkdir -p {words}"] if words else [])


def set_up(advice: Advice) -> list[str]:
    """What the script needs besides the options."""
    if not advice.having(Role.INPUT, Role.OUTPUT, Role.UPDATED, Role.SCRATCH):
        return []
    lines = [
        f'# Have the program use "$HEADPOND_DIR" in place of {advice.root}, but for the files that stay.'
    ]
    if words := directories_for(advice, "HEADPOND_DIR", advice.having(Role.OUTPUT, Role.SCRATCH)):
        on_each_node = 'srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1'
        lines.append(f"{on_each_node} mkdir -p {words}")
    return lines


def script_lines(advice: Advice) -> list[str]:
    lines = [directive(option) for option in options(advice)] + set_up(advice) + set_up_shared_tree(advice)
    return lines or ["# A buffer would not help: the log shows no file that it could hold."]


def listing(heading: str, files: list[File]) -> list[str]:
    if not files:
        return []
    total = format_size(sum(file.size for file in files))
    lines = ["#", *comment(f"{heading} ({counted(len(files), 'file')}, {total}):")]
    for file in files[:MAX_LISTED]:
        reason = f" ({file.reason})" if file.reason else ""
        lines.append(f"#   {format_size(file.size):>10}  {printable(file.path)}{reason}")
    if len(files) > MAX_LISTED:
        lines.append(f"#   and {len(files) - MAX_LISTED} more, which --json lists")
    return lines


def as_text(advice: Advice) -> str:
    lines = [f"# For {title(advice)}"]
    for warning in advice.warnings:
        lines += comment(f"WARNING: {warning}")
    lines += [*script_lines(advice), "#", *comment(time_at_stake(advice))]
    read_by_several = [file for file in advice.having(Role.INPUT) if file.on_several_nodes]
    lines += listing("Read by several nodes. Stage-in reads these once, for all of them", read_by_several)
    for role, heading in HEADINGS.items():
        lines += listing(heading, advice.having(role))
    lines += ["#", "# How this was estimated:"]
    for paragraph in advice.method:
        lines += comment(paragraph)
    return "\n".join(lines)


def as_json(advice: Advice) -> str:
    report = {
        "logs": [{"path": log.path, "command": log.command, "ranks": log.ranks} for log in advice.logs],
        "partial": advice.partial,
        "nodes": advice.nodes,
        "options": options(advice),
        "size_bytes": advice.size_bytes,
        "root": advice.root,
        "stage_in": [{"source": source, "destination": target} for source, target in advice.routes_in()],
        "stage_out": [{"source": source, "destination": target} for source, target in advice.routes_out()],
        "run_seconds": advice.run_seconds,
        "io_seconds": advice.io_seconds,
        "seconds_at_stake": advice.seconds_at_stake,
        "files": [
            {
                "path": file.path,
                "role": file.role.value,
                "reason": file.reason,
                "several_nodes": file.on_several_nodes,
                "size_bytes": file.size,
                "bytes_read": file.bytes_read,
                "bytes_written": file.bytes_written,
            }
            for file in advice.files
        ],
        "warnings": advice.warnings,
        "method": advice.method,
    }
    return re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(report, indent=2, ensure_ascii=False))
