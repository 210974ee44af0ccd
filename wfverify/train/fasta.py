"""FASTA files in and out, through Biopython."""

import gzip
import io
import re
import string
import zlib
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

import numpy as np
from Bio import SeqIO
from Bio.Seq import Seq
from Bio.SeqIO.FastaIO import SimpleFastaParser
from Bio.SeqRecord import SeqRecord

from wfverify import storage
from wfverify.train.sequences import ALPHABETS, UNKNOWN, Alphabet, Sequences

PART = 2**20
"""Letters are handled this many at a time, so that a chromosome is never held twice."""
CONTINUED = "\ncontinued"
"""The title under which Biopython is handed the later parts of a long record. No file's title can equal it."""
PROTEIN_ONLY = "EFIJLOPQZ"
NOT_A_LETTER = re.compile(r"[^A-Za-z*?.\-\s]", re.ASCII)
IGNORED = (string.whitespace + "-.").encode()


def read_fasta(path: Path, alphabet: Alphabet | None = None) -> tuple[Sequences, str]:
    """The file's records, and one line that says what they hold. The alphabet is by default told from the letters."""
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            text, starts, gaps = _gather(io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace"))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is a damaged or incomplete gzip file: {error}") from None
        except ValueError as error:
            raise ValueError(f"{path} cannot be read as FASTA: {error}") from None
    codes = np.frombuffer(text, np.uint8)
    parts = [codes[start : start + PART] for start in range(0, len(codes), PART)]
    tally = sum((np.bincount(part, minlength=256) for part in parts), np.zeros(256, int))
    counts = {chr(code): int(count) for code, count in enumerate(tally) if count}
    alphabet = _alphabet(path, counts, alphabet)

    table = np.full(256, UNKNOWN, np.uint8)
    for spelling in ("dna", "rna") if alphabet != "protein" else ("protein",):
        table[list(ALPHABETS[spelling].encode())] = range(len(ALPHABETS[spelling]))
    for part in parts:
        part[:] = table[part]
    unknown = int(tally[table == UNKNOWN].sum())
    if unknown == len(codes):
        raise ValueError(f"{path} holds no known letter: its records are empty, or all N or X")

    sizes = np.diff(starts, append=len(codes))
    sequences = Sequences(alphabet, codes, starts, sizes).select(sizes > 0)
    summary = f"{len(sequences.sizes):,} records, {len(codes):,} {alphabet} letters, {unknown:,} of them unknown"
    summary += f"; {gaps:,} alignment gaps removed" * bool(gaps)
    summary += f"; {np.sum(sizes == 0):,} empty records skipped" * (not sizes.all())
    return sequences, summary


def write_fasta(path: Path, batches: Iterable[np.ndarray], alphabet: str, name: str) -> None:
    """Rows of tokens as records `name_1`, `name_2` and so on. The file appears whole or not at all."""
    letters = np.frombuffer(ALPHABETS[alphabet].encode(), np.uint8)
    rows = enumerate((row for batch in batches for row in letters[batch]), 1)
    records = (SeqRecord(Seq(row.tobytes()), f"{name}_{number}", description="") for number, row in rows)
    opener = gzip.open if path.suffix == ".gz" else open
    with storage.replacing(path) as temporary, opener(temporary, "wt") as file:
        SeqIO.write(records, file, "fasta")


def _gather(file: TextIO) -> tuple[bytearray, np.ndarray, int]:
    """All letters in upper case, where each record starts, and how many gaps were taken out."""
    text, starts, gaps, name = bytearray(), array("q"), 0, ""
    for title, letters in SimpleFastaParser(_lines(file)):
        if title != CONTINUED:
            _drop_closing_stop(text)
            starts.append(len(text))
            name = title
        if found := NOT_A_LETTER.search(letters):
            raise ValueError(f"record {len(starts)} ({name!r:.40}) holds {found[0]!r}, which is no letter")
        gaps += letters.count("-") + letters.count(".")
        text += letters.encode().translate(None, IGNORED).upper()
    if not starts:
        raise ValueError("no line starts with '>'. It is empty, in another format, or not saved as UTF-8")
    _drop_closing_stop(text)
    return text, np.array(starts), gaps


def _drop_closing_stop(text: bytearray) -> None:
    while text.endswith(b"*"):
        text.pop()


def _lines(file: TextIO) -> Iterator[str]:
    """The lines without comments. Biopython would pass over letters above the first header in silence."""
    started, since_header = False, 0
    while line := file.readline(PART):
        line = line.strip()
        if line.startswith(">"):
            started, since_header = True, 0
        elif not line or line[0] in ";#":
            continue
        elif not started and re.fullmatch(r"[A-Za-z*]{16,}|[ACGTUN]+", line):
            raise ValueError(f"the letters {line[:16]!r} come before any header that starts with '>'")
        elif started and since_header > PART:
            since_header = 0
            yield ">" + CONTINUED
        since_header += len(line)
        yield line


def _alphabet(path: Path, counts: dict[str, int], chosen: Alphabet | None) -> Alphabet:
    def total(letters: str) -> int:
        return sum(counts.get(letter, 0) for letter in letters)

    if chosen is not None and chosen not in ALPHABETS:
        raise ValueError(f"alphabet must be one of {', '.join(ALPHABETS)}; got {chosen!r}")
    foreign, share = total(PROTEIN_ONLY), total("ACGTUNX") / max(sum(counts.values()), 1)
    if foreign and (chosen in ("dna", "rna") or (chosen is None and share > 0.6)):
        letters = "".join(letter for letter in PROTEIN_ONLY if letter in counts)
        raise ValueError(
            f"{path} is {share:.0%} nucleotides, but holds {foreign:,} letters that only proteins have ({letters}). "
            "Keep one kind of sequence in a file; if it is all protein, pass --alphabet protein"
        )
    if chosen is not None:
        return chosen
    return "protein" if foreign or share <= 0.6 else "rna" if total("U") > total("T") else "dna"
