"""A toy read aligner. Its files are under $HEADPOND_DIR, if that is set.

genome.py simulate BASES READS SAMPLE...   makes inputs/, and expected.tsv with where each read is from
genome.py index                            builds an SQLite index of the genome
genome.py align SAMPLE OUTPUT              finds each of a sample's reads
"""

import contextlib
import os
import random
import sqlite3
import sys
from pathlib import Path

ROOT = Path(os.environ.get("HEADPOND_DIR", "."))
READ_LENGTH = 100
SEED_LENGTH = 20
STRIDE = 16  # Only every 16th position is indexed, so a read is looked up at up to 16 offsets.
BASES_PER_COMMIT = 1 << 18


def simulate(bases: int, reads: int, samples: list[str]) -> None:
    generator = random.Random(1)
    genome = generator.randbytes(bases).translate(b"ACGT" * 64).decode()
    Path("inputs").mkdir()
    Path("inputs/genome").write_text(genome)
    with open("expected.tsv", "w") as expected:
        for sample in samples:
            places = [generator.randrange(bases - READ_LENGTH) for _ in range(reads)]
            Path(f"inputs/{sample}").write_text(
                "".join(genome[at : at + READ_LENGTH] + "\n" for at in places)
            )
            expected.writelines(f"{sample}\t{place}\n" for place in places)


def index() -> None:
    genome = (ROOT / "inputs/genome").read_text()
    (ROOT / "index.db").unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect(ROOT / "index.db")) as database:
        database.execute("CREATE TABLE seeds (seed TEXT, place INT, PRIMARY KEY (seed, place)) WITHOUT ROWID")
        for start in range(0, len(genome), BASES_PER_COMMIT):
            places = range(start, min(start + BASES_PER_COMMIT, len(genome)), STRIDE)
            rows = ((genome[place : place + SEED_LENGTH], place) for place in places)
            database.executemany("INSERT INTO seeds VALUES (?, ?)", rows)
            database.commit()


def find(read: str, database: sqlite3.Connection, genome: int) -> int | None:
    for offset in range(STRIDE):
        seed = read[offset : offset + SEED_LENGTH]
        for (place,) in database.execute("SELECT place FROM seeds WHERE seed = ?", (seed,)):
            if place >= offset and os.pread(genome, len(read), place - offset).decode() == read:
                return int(place - offset)
    return None


def align(sample: str, output: str) -> None:
    address = (ROOT / "index.db").absolute().as_uri() + "?mode=ro"
    with (
        contextlib.closing(sqlite3.connect(address, uri=True)) as database,
        open(ROOT / "inputs/genome", "rb") as genome,
        open(ROOT / "inputs" / sample) as reads,
        open(output, "w") as found,
    ):
        found.writelines(f"{sample}\t{find(read.strip(), database, genome.fileno())}\n" for read in reads)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["simulate", bases, reads, *samples]:
            simulate(int(bases), int(reads), samples)
        case ["index"]:
            index()
        case ["align", sample, output]:
            align(sample, output)
        case _:
            sys.exit(__doc__)
