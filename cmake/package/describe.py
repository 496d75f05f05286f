"""usage: describe.py COMMAND DIRECTORY

Writes man pages, and completions for bash and zsh, from the --help of the command and its subcommands.
"""

from __future__ import annotations

import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

# Where CLI11 begins a description. A longer term has the line to itself.
COLUMN = 30


@dataclass
class Row:
    term: str
    text: str

    def names(self) -> list[str]:
        """Of an option."""
        return re.findall(r"(?:^|, *)(--?\w[\w-]*)", self.term)

    def value(self) -> str:
        """What an option takes. Empty for a flag."""
        rest = self.term.partition(self.names()[-1])[2]
        return re.sub(r"^\{.*?\}|\b(REQUIRED|(Needs|Excludes):.*)", "", rest).strip()


@dataclass
class Command:
    words: list[str]
    summary: str = ""
    usage: str = ""
    notes: list[str] = field(default_factory=list)
    arguments: list[Row] = field(default_factory=list)
    options: list[Row] = field(default_factory=list)
    children: list[Command] = field(default_factory=list)

    def page(self) -> str:
        return "-".join(self.words)

    def family(self) -> Iterator[Command]:
        yield self
        for child in self.children:
            yield from child.family()


def ask(program: str, *words: str) -> str:
    return subprocess.run([program, *words], check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def read_command(program: str, words: list[str]) -> Command:
    command = Command(words)
    subcommands: list[Row] = []
    sections = {"positionals:": command.arguments, "subcommands:": subcommands}
    rows: list[Row] | None = None
    for line in ask(program, *words[1:], "--help").splitlines():
        if not line.strip():
            continue
        if not command.usage:
            if usage := re.search(r"\[OPTIONS\].*", line):
                command.usage = usage[0].strip()
            else:
                command.summary = f"{command.summary} {line.strip()}".strip()
        elif re.fullmatch(r"\w[\w ]*:", line):
            rows = sections.get(line.lower(), command.options)
        elif rows is None or not line.startswith(" "):
            rows = None
            command.notes.append(line.strip())
        elif line[:COLUMN].isspace():
            rows[-1].text = f"{rows[-1].text} {line.strip()}".strip()
        elif line[COLUMN - 1 : COLUMN] == " " and not re.match(
            r"REQUIRED|Needs:|Excludes:|--", line[COLUMN:]
        ):
            rows.append(Row(line[:COLUMN].strip(), line[COLUMN:].strip()))
        else:
            rows.append(Row(line.strip(), ""))
    if not command.options or not all(option.names() for option in command.options):
        sys.exit(f"describe.py: cannot read the options in `{' '.join(words)} --help`")
    command.children = [
        read_command(program, [*words, re.split(r"[, ]", row.term)[0]]) for row in subcommands
    ]
    return command


def roff(text: str) -> str:
    for plain, escaped in ("\\", r"\e"), ("-", r"\-"), ("'", r"\(aq"), ("`", r"\(ga"), ("~", r"\(ti"):
        text = text.replace(plain, escaped)
    text = re.sub(r"[^\x00-\x7f]", lambda wide: rf"\[u{ord(wide[0]):04X}]", text)
    return r"\&" + text if text.startswith(".") else text


def man_page(command: Command, version: str) -> str:
    lines = [f'.TH {roff(command.page().upper())} 1 "" "{version}" "Headpond manual"', ".nh", ".ad l"]
    lines += [".SH NAME", rf"{roff(command.page())} \- {roff(command.summary)}"]
    lines += [".SH SYNOPSIS", rf"\fB{roff(' '.join(command.words))}\fR {roff(command.usage)}"]
    for note in command.notes:
        lines += [".PP", roff(note)]

    def section(title: str, entries: list[tuple[str, str, str]]) -> None:
        lines.extend([f".SH {title}"] if entries else [])
        for bold, plain, text in entries:
            lines.extend([".TP", rf"\fB{roff(bold)}\fR{roff(plain).rstrip()}", roff(text) or r"\&"])

    def told(option: Row) -> str:
        return f"{option.text} (required)" if "REQUIRED" in option.term else option.text

    section("ARGUMENTS", [(row.term.split()[0], "", row.text) for row in command.arguments])
    section("OPTIONS", [(", ".join(row.names()), f" {row.value()}", told(row)) for row in command.options])
    section("COMMANDS", [(child.page(), "(1)", child.summary) for child in command.children])
    lines.append(".SH SEE ALSO")
    if len(command.words) > 1:
        lines += [rf"\fB{roff('-'.join(command.words[:-1]))}\fR(1)", ".PP"]
    lines.append(r"The manual starts at \fIshare/doc/headpond/README.md\fR, in the installation.")
    lines.append(r"Beside it, \fIdocs/usage.md\fR has the settings, the variables and the exit statuses.")
    return "\n".join(lines) + "\n"


def valued(command: Command) -> list[str]:
    return [name for option in command.options if option.value() for name in option.names()]


def bash_lists(command: Command) -> str:
    lists = {
        "commands": [child.words[-1] for child in command.children],
        "options": [name for option in command.options for name in option.names()],
        "valued": valued(command),
    }
    return " ".join(f"{name}={shlex.quote(' '.join(words))}" for name, words in lists.items())


def zsh_lists(command: Command) -> str:
    lists = {
        "subcommands": [f"{child.words[-1]}:{child.summary}" for child in command.children],
        "options_here": [f"{name}:{option.text}" for option in command.options for name in option.names()],
        "valued": valued(command),
    }
    return " ".join(f"{name}=({shlex.join(words)})" for name, words in lists.items())


def completion(root: Command, shell: str, lists: Callable[[Command], str]) -> str:
    cases = [f"    {shlex.quote(' '.join(each.words))}) {lists(each)} ;;\n" for each in root.family()]
    template = Path(__file__).with_name(f"completion.{shell}").read_text("utf-8")
    return template.replace("    # TABLE\n", "".join(cases))


def main(program: str, directory: Path) -> None:
    root = read_command(program, ["headpond"])
    version = ask(program, "--version").strip()
    (directory / "man1").mkdir(parents=True, exist_ok=True)
    (directory / "headpond").write_text(completion(root, "bash", bash_lists), "utf-8")
    (directory / "_headpond").write_text(completion(root, "zsh", zsh_lists), "utf-8")
    # The first page comes last, since the build takes it for all of them.
    for command in reversed(list(root.family())):
        (directory / "man1" / f"{command.page()}.1").write_text(man_page(command, version), "utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]))
