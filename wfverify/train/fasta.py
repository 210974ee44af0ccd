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
ANNOTATION = re.compile(r"(ss|sa|aa)_(dssp|pred|conf)\b|\S*:(secstr|disorder)$")
"""The titles of rows that describe a sequence: HH-suite's in a3m files, and the PDB's."""
PIR_HEADER = re.compile(r">(P1|F1|[DR][LC]|N[13]);")
NOT_A_LETTER = re.compile(r"[^A-Za-z*?.\-\s]", re.ASCII)
PLACEHOLDER = re.compile(
    rb"(?i:na|nan|none|null|nil|error|failed|missing|unknown|(sequence)?(un|not)available|notfound|(no)?sequence)\.?"
    rb"|([A-Z][a-z]{2}){4,}"
)
"""Whole records that are no sequence: what programs write for a missing one, and three-letter codes run together."""
LONGEST_WORD = 20
BLOCK_WIDTHS = (1, 3, 5, 10)
"""Of the groups in which people space out a sequence."""
IGNORED = (string.whitespace + "-.").encode()
NAME_BYTES = 40
SHORTEST_CHAIN = 6
"""Fewer letters than this, all of them nucleotides too, may well be a peptide."""
MOST_MISFITS = 0.1
"""If more than this share of the letters would be left out, the user must say which alphabet is meant."""


def read_fasta(path: Path, alphabet: Alphabet | None = None) -> tuple[Sequences, str]:
    """The file's sequences of one alphabet, and a line that says what they hold and what was left out.

    The alphabet is by default told from the letters.
    """
    if alphabet is not None and alphabet not in ALPHABETS:
        raise ValueError(f"alphabet must be one of {', '.join(ALPHABETS)}; got {alphabet!r}")
    found = _Contents(path)
    starts, codes = np.array(found.starts, np.int64), np.frombuffer(found.text, np.uint8)
    sizes = np.diff(starts, append=len(codes))
    alphabet, misfit, left_out = _classify(path, found, sizes, alphabet)

    table = np.full(256, UNKNOWN, np.uint8)
    for spelling in ("dna", "rna") if alphabet != "protein" else ("protein",):
        table[list(ALPHABETS[spelling].encode())] = range(len(ALPHABETS[spelling]))
    for start, size in zip(starts[misfit], sizes[misfit], strict=True):
        codes[start : start + size] = ord("A")  # So that they do not count among the unknown letters.
    unknown = 0
    for start in range(0, len(codes), PART):
        codes[start : start + PART] = part = table[codes[start : start + PART]]
        unknown += int(np.count_nonzero(part == UNKNOWN))
    sequences = Sequences(alphabet, codes, starts, sizes).select((sizes > 0) & ~misfit)
    prose = [_describe("of words in place of a sequence", len(found.prose), found.prose[0])] if found.prose else []
    if unknown == (letters := sequences.sizes.sum()):
        why = f"it has {prose[0]}" if prose else "its records are empty, or all N or X"
        raise ValueError(f"{path} holds no known letter: {why}")

    notes = [f"{len(sequences.sizes):,} records, {letters:,} {alphabet} letters, {unknown:,} of them unknown"]
    counts = {
        "alignment gaps removed": found.gaps,
        "empty records skipped": np.sum(sizes == 0),
        "annotation rows left out": found.annotations,
    }
    notes += [f"{count:,} {what}" for what, count in counts.items() if count]
    return sequences, "; ".join(notes + [f"left out {records}" for records in [left_out, *prose] if records])


def read_records(path: Path) -> list[tuple[str, bytearray]]:
    """Every record's title and text, with its case and gaps."""
    records: list[tuple[str, bytearray]] = []
    for title, text in _parts(path):
        if title != CONTINUED:
            records.append((title, bytearray()))
        records[-1][1].extend(text)
    return records


def write_records(path: Path, records: Iterable[tuple[str, bytes | bytearray]]) -> None:
    """The file appears whole or not at all."""
    opener = gzip.open if path.suffix == ".gz" else open
    with storage.replacing(path) as temporary, opener(temporary, "wt", encoding="utf-8") as file:
        SeqIO.write((SeqRecord(Seq(bytes(text)), title, description="") for title, text in records), file, "fasta")


def write_fasta(path: Path, batches: Iterable[np.ndarray], alphabet: str, name: str) -> None:
    """Rows of tokens as records `name_1`, `name_2` and so on."""
    letters = np.frombuffer(ALPHABETS[alphabet].encode(), np.uint8)
    rows = enumerate((row for batch in batches for row in letters[batch]), 1)
    write_records(path, ((f"{name}_{number}", row.tobytes()) for number, row in rows))


def is_prose(text: bytes | bytearray) -> bool:
    """Whether a record's text is words, such as BioMart's "Sequence unavailable". Only those keep their spaces."""
    return b" " in text or PLACEHOLDER.fullmatch(text) is not None


def composition(letters: bytes | bytearray) -> tuple[int, int, int]:
    """Of upper-case letters: how many are nucleotides, how many only proteins have, and how many are not X, ? or *."""
    others = letters.translate(None, b"ACGTUN")
    protein_only, unknown = (len(others) - len(others.translate(None, kind)) for kind in (b"EFIJLOPQZ", b"X?*"))
    return len(letters) - len(others), protein_only, len(letters) - unknown


def misfits(compositions: np.ndarray, alphabet: Alphabet) -> np.ndarray:
    """For compositions of shape (..., 3), whether each record is of another kind than the alphabet."""
    nucleotides, protein_only, informative = compositions.T
    if alphabet == "protein":
        return (informative >= SHORTEST_CHAIN) & (nucleotides >= 0.9 * informative)
    return (protein_only > 0) | (nucleotides < 0.6 * informative)


class _Contents:
    """A file's letters in upper case, and for each record its start, composition and name."""

    def __init__(self, path: Path) -> None:
        self.text, self.starts, self.gaps, self.annotations = bytearray(), array("q"), 0, 0
        self.prose: list[str] = []
        """The names of the records that were left out as words."""
        self._names, compositions, wanted = bytearray(), array("q"), False
        for title, text in _parts(path):
            if title != CONTINUED:
                self._drop_closing_stop()
                if wanted := not ANNOTATION.match(title):
                    self.starts.append(len(self.text))
                    self._names += title.encode()[:NAME_BYTES].ljust(NAME_BYTES)
                    compositions.extend((0, 0, 0))
                else:
                    self.annotations += 1
            if wanted and is_prose(text):
                self.prose.append(self.name(len(self.starts) - 1))
                del self.text[self.starts.pop() :], self._names[-NAME_BYTES:], compositions[-3:]
                wanted = False
            if wanted:
                self.gaps += text.count(b"-") + text.count(b".")
                self.text += (letters := text.translate(None, IGNORED).upper())
                for index, count in enumerate(composition(letters), -3):
                    compositions[index] += count
        self._drop_closing_stop()
        self.compositions = np.array(compositions, np.int64).reshape(-1, 3)

    def name(self, record: int) -> str:
        return self._names[record * NAME_BYTES : (record + 1) * NAME_BYTES].decode(errors="ignore").rstrip()

    def _drop_closing_stop(self) -> None:
        while self.text.endswith(b"*"):
            self.text.pop()


def _classify(
    path: Path, found: _Contents, sizes: np.ndarray, chosen: Alphabet | None
) -> tuple[Alphabet, np.ndarray, str]:
    """The alphabet, the records that are of another kind, and those in words."""
    nucleotides, _, informative = found.compositions.T
    if chosen is not None:
        alphabet = chosen
    elif 2 * informative[nucleotides > 0.6 * informative].sum() <= informative.sum():
        alphabet = "protein"
    else:
        alphabet = "rna" if found.text.count(b"U") > found.text.count(b"T") else "dna"
    misfit = misfits(found.compositions, alphabet)
    everything = not informative[~misfit].any()
    if not misfit.any() or (everything and chosen == "protein"):  # Some proteins, such as silk, do look like DNA.
        return alphabet, np.zeros_like(misfit), ""

    why = "of nucleotides" if alphabet == "protein" else "with letters that are no nucleotides, such as a protein's"
    words = _describe(why, int(misfit.sum()), found.name(int(misfit.argmax())))
    if everything:
        raise ValueError(f"{path} holds only {words}. If it is protein, pass --alphabet protein")
    if chosen is None and sizes[misfit].sum() > MOST_MISFITS * sizes.sum():
        raise ValueError(f"{path} is mostly {alphabet}, but holds {words}. Choose the kind to keep with --alphabet")
    return alphabet, misfit, words


def _describe(kind: str, count: int, first: str) -> str:
    return f"1 record {kind} ({first!r})" if count == 1 else f"{count:,} records {kind} (the first is {first!r})"


def _parts(path: Path) -> Iterator[tuple[str, bytes]]:
    """Each record's title and text. The later parts of a long one have the title `CONTINUED`."""
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        lines, number, name = _lines(io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")), 0, ""
        try:
            for title, text in SimpleFastaParser(lines):
                if title != CONTINUED:
                    number, name = number + 1, title
                text = text.replace("\0", " ")
                if (bad := NOT_A_LETTER.search(text)) and not ANNOTATION.match(name):
                    raise ValueError(f"record {number} ({name!r:.40}) holds {bad[0]!r}, which is no letter")
                yield title, text.encode()
            if not number:
                raise ValueError("no line starts with '>'. It is empty, in another format, or not saved as UTF-8")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is a damaged or incomplete gzip file: {error}") from None
        except ValueError as error:
            raise ValueError(f"{path} cannot be read as FASTA: {error}") from None


def _lines(file: TextIO) -> Iterator[str]:
    """The lines without comments. Biopython would pass over letters above the first header in silence."""
    started, since_header = False, 0
    while line := file.readline(PART):
        line = line.strip().strip("\0").strip()  # MMseqs2 ends each block with a NUL.
        if "\0" in line:
            raise ValueError("a line holds NUL bytes. It is in another format, or not saved as UTF-8")
        if line.startswith(">"):
            if PIR_HEADER.match(line):
                raise ValueError(f"{line[:40]!r} starts a PIR record, whose second line is no sequence")
            started, since_header = True, 0
        elif not line or line[0] in ";#":
            continue
        elif not started and re.fullmatch(r"[A-Za-z*]{16,}|[ACGTUN]+", line):
            raise ValueError(f"the letters {line[:16]!r} come before any header that starts with '>'")
        elif started and since_header > PART:
            since_header = 0
            yield ">" + CONTINUED
        since_header += len(line)
        # Biopython drops spaces, so those between words pass through it as NULs.
        words = line.split()
        yield "\0".join(words) if len(words) > 1 and line[0] != ">" and _are_words(words) else line


def _are_words(parts: list[str]) -> bool:
    """Whether the spaced parts of a line are words, and not blocks of a sequence or a stray space in one."""
    *widths, last = map(len, parts)
    if max(*widths, last) > LONGEST_WORD or not "".join(parts).upper().strip("ACGTUN-.*"):
        return False
    blocks = widths[0] in BLOCK_WIDTHS and set(widths) == {widths[0]} and last <= widths[0] + parts[-1].endswith("*")
    # Three-letter codes, as in "Met Lys", are even too. Only long blocks may start with a capital by chance.
    return not blocks or (1 < widths[0] < max(BLOCK_WIDTHS) and parts[0].istitle())
