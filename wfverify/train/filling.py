"""The unknown letters of FASTA records, drawn from a trained model given the known ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from Bio.Data import IUPACData

from wfverify import generate
from wfverify.train import fasta
from wfverify.train.model import Model, process_of
from wfverify.train.sampling import LETTERS_AT_ONCE
from wfverify.train.sequences import ALPHABETS, Alphabet

_IS_LETTER = np.isin(np.arange(256), list(fasta.IGNORED), invert=True)
_IS_LOWER_CASE = np.array([bytes([code]).islower() for code in range(256)])


@dataclass(frozen=True)
class _Window:
    letters: np.ndarray
    """A view of a record's upper-case letters."""
    spelling: Alphabet


class Filling:
    """A file's records. Titles, gaps and case stay, and so do records that are not of the model's alphabet."""

    def __init__(self, model: Model, path: Path) -> None:
        self.model, self.records, self._allowed = model, fasta.read_records(path), _meanings(model.settings.alphabet)
        self.unknown = self.others = 0
        self._windows: list[_Window] = []
        self._changed: list[tuple[bytearray, bytearray]] = []
        for title, text in self.records:
            letters = text.translate(None, fasta.IGNORED).upper()
            misfit = fasta.misfits(np.array(fasta.composition(letters)), model.settings.alphabet)
            if misfit or fasta.ANNOTATION.match(title) or fasta.is_prose(text):
                self.others += 1
            elif windows := self._cut(title, letters):
                self._windows += windows
                self._changed.append((text, letters))
        if self.others == len(self.records):
            raise ValueError(f"the model is of {model.settings.alphabet}, and no record of {path} is")

    def _cut(self, title: str, letters: bytearray) -> list[_Window]:
        """Unknown letters with all that the network sees of them. Further apart than that, they are independent."""
        codes, spelling = np.frombuffer(letters, np.uint8), self.model.settings.alphabet
        radius = 2**self.model.settings.depth  # Of the network's receptive field.
        if not (free := np.flatnonzero((self._allowed.sum(axis=1) > 1)[codes])).size:
            return []
        if spelling != "protein" and (b"T" in letters) != (b"U" in letters):
            spelling = "dna" if b"T" in letters else "rna"
        self.unknown += len(free)
        runs = np.split(free, np.flatnonzero(np.diff(free) > radius) + 1)
        windows = [_Window(codes[max(run[0] - radius, 0) : run[-1] + radius + 1], spelling) for run in runs]
        try:
            self.model.settings.check_fits(1, max(len(window.letters) for window in windows))
        except ValueError as error:
            raise ValueError(f"record {title!r:.40} has too long a stretch of unknown letters: {error}") from None
        return windows

    def run(self, limit: str, steps: int, seed: int) -> Iterator[int]:
        """Fill `records` in place, and yield how many letters each batch filled."""
        windows, rng = sorted(self._windows, key=lambda window: len(window.letters)), np.random.default_rng(seed)
        while windows:
            count = max(LETTERS_AT_ONCE[self.model.device.type] // len(windows[-1].letters), 1)
            yield self._fill(windows[-count:], limit, steps, rng)
            del windows[-count:]
        for text, letters in self._changed:
            raw, new = np.frombuffer(text, np.uint8), np.frombuffer(letters, np.uint8)
            is_letter = _IS_LETTER[raw]
            raw[is_letter] = np.where(_IS_LOWER_CASE[raw[is_letter]], np.frombuffer(letters.lower(), np.uint8), new)

    def _fill(self, windows: list[_Window], limit: str, steps: int, rng: np.random.Generator) -> int:
        codes = np.zeros((len(windows), len(windows[-1].letters)), np.uint8)
        for row, window in zip(codes, windows, strict=True):
            row[: len(window.letters)] = window.letters
        allowed = self._allowed[codes]
        free, mask = allowed.sum(axis=-1) > 1, allowed.any(axis=-1)
        allowed[~mask] = True
        moved = partial(torch.as_tensor, device=self.model.device)
        tokens = generate(
            process_of(limit, self.model.letters),
            self._predict,
            fixed=moved(np.where(free, -1, allowed.argmax(axis=-1))),
            mask=moved(mask),
            extras={"allowed": moved(allowed)},
            steps=steps,
            rng=rng,
        )
        for window, row, drawn in zip(windows, free, tokens.cpu().numpy(), strict=True):
            window.letters[np.flatnonzero(row)] = np.frombuffer(ALPHABETS[window.spelling].encode(), np.uint8)[
                drawn[row]
            ]
        return int(free.sum())

    def _predict(self, features: torch.Tensor, allowed: torch.Tensor) -> torch.Tensor:
        """A code such as R, for A or G, is one more piece of evidence at its position."""
        narrowed = torch.where(allowed, features.clamp(min=1e-30), 0)
        return self.model.network(narrowed / narrowed.sum(-1, keepdim=True)).masked_fill(~allowed, -torch.inf)


def _meanings(alphabet: Alphabet) -> np.ndarray:
    """Shape (256, C): the letters that each character may stand for. A stop or a rare amino acid has none."""
    if alphabet == "protein":
        letters, codes = ALPHABETS["protein"], IUPACData.extended_protein_values
    else:
        letters, codes = ALPHABETS["dna"], IUPACData.ambiguous_dna_values | {"U": "T"}
    table = np.zeros((256, len(letters)), bool)
    for code, meaning in (codes | {"?": letters}).items():
        table[ord(code)] = [letter in meaning for letter in letters]
    return table
