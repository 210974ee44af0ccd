import gzip
import re
import textwrap
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wfverify.train import fasta
from wfverify.train.baselines import fit, triples
from wfverify.train.sequences import ALPHABETS, SOURCE, UNKNOWN, Sequences

CLEAN = ">one first\nACGTTGCAAC\nGGNA\n>two\nTTGACC\n"
RECORDS = ["ACGTTGCAACGG?A", "TTGACC"]


@pytest.fixture
def read(tmp_path):
    def read(content, alphabet=None):
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        return fasta.read_fasta(tmp_path / "data", alphabet)

    return read


def spelled(data, letters="ACGT"):
    spans = zip(data.starts, data.starts + data.sizes, strict=True)
    return ["".join("?" if code == UNKNOWN else letters[code] for code in data.codes[a:b]) for a, b in spans]


def sequences_of(rows):
    sizes = np.array([len(row) for row in rows])
    return Sequences("dna", np.concatenate(rows).astype(np.uint8), np.cumsum(sizes) - sizes, sizes)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.lower(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", " \n\n  "),
        CLEAN.rstrip(),
        CLEAN.replace("T", "U"),
        CLEAN.replace("GGNA", "GG-R..A*").replace("GACC", "GA\tCC*"),
        "My sequences, 2026\n" + CLEAN.replace("\nGG", "\n; a comment\nGG") + ">empty\n",
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("first", "café").encode("cp1252"),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
    ids=range(12),
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, content):
    data, summary = read(content)
    assert spelled(data) == RECORDS
    assert "2 records, 20 " in summary
    assert "1 of them unknown" in summary


def test_the_alphabet_is_told_from_the_letters(read):
    assert [read(text)[0].alphabet for text in (CLEAN, CLEAN.replace("T", "U"))] == ["dna", "rna"]
    data, _ = read(">p\nMKVLXEU*QW*\n")
    assert (data.alphabet, spelled(data, ALPHABETS["protein"])) == ("protein", ["MKVL?E??QW"])
    assert spelled(read(">silk\nGAGAGTGAGE\n", "protein")[0], ALPHABETS["protein"]) == ["GAGAGTGAGE"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no line starts with '>'"),
        ("name,value\n" + "1,2\n" * 400_000, "no line starts with '>'"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("@read\nACGTACGT\n+\n>IIIIIII\n", "before any header"),
        ("ACGT\n" + CLEAN, "before any header"),
        (">a\n>b\n", "no known letter"),
        (">a\nNNNN\n", "no known letter"),
        (CLEAN + ">three\n1 ACGT\n", r"record 3 \('three'\) holds '1'"),
        (CLEAN + ">p\nMEEL\n", r"mostly dna, but holds 1 record .* \('p'\)"),
        (">P1;CRAB\nAlpha crystallin\nMDITIHNPLI*\n", "PIR record"),
        (">ss_pred\nCCHHEE\n", "no known letter"),
        (gzip.compress(CLEAN.encode())[:-9], "incomplete gzip"),
    ],
    ids=range(12),
)
def test_what_is_not_fasta_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


PROTEINS = ["MKVLAEQWHHRSTDE" * 20, "GAGA", "MSTNPKPQRKTKRNTNRRPQDVKF" * 20]
PROTEIN_FILE = "".join(f">p{number}\n{letters}\n" for number, letters in enumerate(PROTEINS))


@pytest.mark.parametrize("clean", [CLEAN, PROTEIN_FILE], ids=["dna", "protein"])
@pytest.mark.parametrize(
    "words",
    [
        "Sequence unavailable",
        "SEQUENCEUNAVAILABLE",
        "No UTR is annotated for this transcript",
        "sequence\tmissing",
        "Error here",
        "nan",
        "None",
        "Met Lys Val Leu",
        "MetLysValLeu",
        "the title ran on to this line\nACGTACGT",
    ],
)
def test_a_record_of_words_is_left_out_and_named(read, clean, words):
    data, summary = read(f">gone\n{words}\n{clean}")
    assert summary == read(clean)[1] + "; left out 1 record of words in place of a sequence ('gone')"
    np.testing.assert_array_equal(data.codes, read(clean)[0].codes)
    with pytest.raises(ValueError, match="1 record of words"):
        read(f">gone\n{words}\n")


@pytest.mark.parametrize("width", [1, 3, 10, 37])
@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_letters_spaced_in_blocks_are_a_sequence(read, width, case):
    data, _ = read(">p\n" + " ".join(textwrap.wrap(case(PROTEINS[0]), width)) + "*\n")
    assert spelled(data, ALPHABETS["protein"]) == PROTEINS[:1]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (">ss_dssp\nCCHHE\n>ss_pred PSIPRED\nCCHHH\n>ss_conf\n98765\n>sa_dssp\nABCDE\n" + PROTEIN_FILE, "4 annotation"),
        (PROTEIN_FILE + ">101M:A:secstr\n  HHHH TT\n>101M:A:disorder\nXX---\n", "2 annotation rows left out"),
        (PROTEIN_FILE.replace("\n>", "\n\0>") + "\0", "0 of them unknown"),
        (">1LMB_1 DNA\nAATACCACTGGCGGTGATAT\n" + PROTEIN_FILE, "left out 1 record of nucleotides ('1LMB_1 DNA')"),
        (PROTEIN_FILE + ">r\nGGCXXUUAIGCAU\n>d\ncgcgcg\n", "left out 2 records of nucleotides (the first is 'r')"),
    ],
    ids=range(5),
)
@pytest.mark.parametrize("alphabet", [None, "protein"])
def test_what_is_no_protein_is_left_out_and_counted(read, content, note, alphabet):
    data, summary = read(content, alphabet)
    assert spelled(data, ALPHABETS["protein"]) == PROTEINS
    assert "3 records, 784 protein letters, 0 of them unknown" in summary
    assert note in summary


@pytest.mark.parametrize("odd", ["ACGTIACGTACGTT", "MKVWRHSDMKV", "MEELNX"])
def test_what_is_no_dna_is_left_out_and_named(read, odd):
    data, summary = read(CLEAN * 250 + f">odd one\n{odd}\n" + CLEAN * 250)
    assert spelled(data) == RECORDS * 500
    assert "500 of them unknown; left out 1 record" in summary
    assert "'odd one'" in summary


def test_a_mixed_file_needs_its_alphabet_named(read):
    mixed = PROTEIN_FILE + CLEAN * 20
    with pytest.raises(ValueError, match=r"40 records of nucleotides \(the first is 'one first'\).*--alphabet"):
        read(mixed)
    assert spelled(read(mixed, "protein")[0], ALPHABETS["protein"]) == PROTEINS
    assert spelled(read(mixed, "dna")[0]) == ["GAGA", *RECORDS * 20]
    with pytest.raises(ValueError, match="holds only 1 record"):
        read(">p\nMEEL\n", "dna")


@given(st.lists(st.text("A?", min_size=1), min_size=1), st.integers(1, 5))
def test_long_runs_of_unknown_letters_are_cut_out(records, run):
    data = sequences_of([np.array([UNKNOWN if letter == "?" else 0 for letter in record]) for record in records])
    pieces = [piece for record in records for piece in re.split(rf"\?{{{run},}}", record) if "A" in piece]
    assert spelled(data.without_runs(run)) == pieces


@pytest.mark.parametrize("width", [60, 10**7])
def test_one_long_record_takes_about_a_byte_a_letter(tmp_path, monkeypatch, width):
    monkeypatch.setattr(fasta, "PART", 2**13)
    codes = np.random.default_rng(0).integers(4, size=2_000_000)
    text = np.frombuffer(b"ACGT", np.uint8)[codes].tobytes()
    (tmp_path / "long").write_bytes(b">chr\n" + b"\n".join(text[i : i + width] for i in range(0, len(text), width)))
    tracemalloc.start()
    data, _ = fasta.read_fasta(tmp_path / "long")
    data.without_runs().split()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(data.codes, codes)
    assert data.sizes.tolist() == [len(codes)]
    assert peak < 1.3 * len(codes)


@pytest.mark.parametrize("sizes", [[5000], [40], [3000, 50, 7], list(range(20, 120))])
def test_every_letter_is_on_one_side_of_the_split(sizes):
    rng = np.random.default_rng(0)
    data = sequences_of([rng.integers(4, size=size) for size in sizes])
    training, held = data.split()
    owners = np.zeros(sum(sizes), int)
    for side, part in ((1, training), (2, held.cut(16))):
        for start, size in zip(part.starts, part.sizes, strict=True):
            owners[start : start + size] += side
    assert set(owners) == {1, 2}
    assert 0.1 <= np.mean(owners == 2) <= 0.2

    data.codes[:] = owners
    assert set(training.sample((500, 30), rng=rng).ravel()) <= {1, UNKNOWN}


def test_copies_stay_together_and_order_plays_no_part():
    rows = list(SOURCE.sample((40, 30), rng=0))
    training, held = map(spelled, sequences_of(rows * 2).split())
    assert not set(training) & set(held)
    assert [spelled(part) for part in sequences_of(rows[::-1] * 2).split()] == [training, held]
    with pytest.raises(ValueError, match="held out"):
        sequences_of(rows[:1] * 20).split()


def test_the_baselines_find_a_known_chain():
    rows = SOURCE.sample((500, 200), rng=0).astype(np.uint8)
    rows[:, 50::50] = UNKNOWN
    counts = triples(rows, 4)
    assert counts.sum() == np.sum(rows != UNKNOWN)
    order_0, order_2 = fit(counts)
    np.testing.assert_allclose(order_0, SOURCE.initial, atol=0.01)
    np.testing.assert_allclose(order_2[:, :4], np.broadcast_to(SOURCE.transition, (5, 4, 4)), atol=0.015)
    np.testing.assert_allclose(order_2.sum(axis=-1), 1)


@given(st.lists(st.sampled_from([">", ">a\n", "\n", "\r\n", "ACGT", "n", "MKE", "*", "-", " ", ";", "1", "\0", "é"])))
def test_any_text_is_read_or_refused(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.fasta"
    path.write_bytes("".join(pieces).encode())
    try:
        data, _ = fasta.read_fasta(path)
    except ValueError as error:
        assert str(path) in str(error)
    else:
        assert data.sizes.min() > 0
        assert data.sizes.sum() <= len(data.codes)


@given(st.lists(st.text("ACGT", min_size=1), min_size=1), st.integers(1, 9), st.sampled_from(["\n", "\r\n", "\n\n"]))
def test_records_read_back_however_they_are_wrapped(tmp_path_factory, records, width, end):
    path = tmp_path_factory.getbasetemp() / "wrapped.fasta"
    lines = [line for record in records for line in [">name", *textwrap.wrap(record, width)]]
    path.write_bytes(end.join(lines).encode())
    assert spelled(fasta.read_fasta(path)[0]) == records
