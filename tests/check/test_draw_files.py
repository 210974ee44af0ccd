import gzip
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wfverify.subjects import delimited
from wfverify.subjects.files import open_draws
from wfverify.subjects.rounding import find_rounding

ROWS = [[0.25, 0.5, 0.25], [1.0, 0.0, 0.0], [1e-05, 0.49999, 0.5], [0.125, 0.375, 0.5], [0.1, 0.2, 0.7]]
FREQUENCIES = [[0.25], [1.0], [1.5e-05], [0.125], [0.375]]


def table(rows=ROWS, separator=",", cell="{}", index=None):
    lines = [separator.join(cell.format(value) for value in row) for row in rows]
    return "".join(f"{index.format(n) + separator if index else ''}{line}\n" for n, line in enumerate(lines, 1))


def read_file(path, letters=3, copies=None, times=(0.5,)):
    with open_draws(path, letters, copies, times) as rows:
        return rows.read(0, rows.count)


def read(folder, text, **expected):
    (folder / "draws.txt").write_bytes(text.encode())
    return read_file(folder / "draws.txt", **expected)


@pytest.mark.parametrize(
    "text",
    [
        table(),
        "\ufeff" + table().replace("\n", "\r\n"),
        "Draws at τ = 0.1\nseed,5\n\nA,C,G\n" + table() + "\n,,\n",
        "# x0 x1 x2\n" + table(separator="   ", cell="{:.18e}"),
        "0,1,2\n" + table(),
        ",0,1,2\n" + table(index="{}"),
        '"V1" "V2" "V3"\n' + table(separator=" ", index='"{}"'),
        table(separator="\t", index="run {}"),
        "sep=;\n" + table(separator=";").replace(".", ","),
        table(cell='"{}"').replace("\n", ",\n"),
        table(separator=", ").replace("\n", "\n\n"),
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text).tolist() == ROWS


@pytest.mark.parametrize(
    "text",
    [table(FREQUENCIES), ",0\n" + table(FREQUENCIES, index="{}"), "p\n" + table(FREQUENCIES).replace(".", ",")],
)
def test_one_column_for_two_letters(tmp_path, text):
    assert read(tmp_path, text, letters=2).tolist() == FREQUENCIES


def test_rising_counts_are_not_an_index(tmp_path):
    assert read(tmp_path, "1,9\n2,8\n3,7\n", letters=2, copies=10).shape == (3, 2)
    assert read(tmp_path, "1,9\n2,4\n3,7\n", letters=2, copies=10).tolist() == [[9], [4], [7]]


@pytest.mark.parametrize("cell", ["nan", "NA", ""])
def test_a_missing_value_is_nan_in_its_own_row(tmp_path, cell):
    assert np.argwhere(np.isnan(read(tmp_path, table().replace("0.375", cell)))).tolist() == [[3, 1]]


@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "#NUM!"])
@pytest.mark.parametrize(("value", "row"), [("0.25", 0), ("0.125", 3)])
def test_a_spreadsheet_error_that_starts_a_row_is_no_comment(tmp_path, cell, value, row):
    assert np.argwhere(np.isnan(read(tmp_path, table().replace(value, cell, 1)))).tolist() == [[row, 0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no row of numbers"),
        ("A,C,G\n", "no row of numbers"),
        ("A,C,G\n" + table().replace("0.375", "about 0.4"), "line 5 has 'about 0.4'"),
        ("gen,A,C,G\n1,a,b,0\n" + table(index="1"), "line 2 has 'a'"),
        (table() * 200 + "0.5,0.2", "line 1001 has 2 cells"),
        (table([[0.5, 0.5]] * 3), "2 columns of draws, but there are 3 letters"),
    ],
)
def test_unreadable_text_names_the_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize("block", [30, 2**22])
@pytest.mark.parametrize(("rows", "empty"), [(ROWS, ",,\n"), (FREQUENCIES, '""\n'), (FREQUENCIES, "\n")])
def test_empty_rows_are_missing_draws_among_the_others_and_nothing_around_them(
    tmp_path, monkeypatch, block, rows, empty
):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", block)
    text = empty * 2 + table(rows) + empty + table(rows) * 100 + empty * 50 + table(rows) + empty * 50
    found = read(tmp_path, text, letters=max(len(rows[0]), 2))
    assert np.flatnonzero(np.isnan(found[:, 0])).tolist() == [5, *range(506, 556)]
    assert len(found) == 561


def test_a_numbered_row_with_nothing_else_is_a_missing_draw_even_at_the_top(tmp_path):
    assert np.isnan(read(tmp_path, ",0,1,2\n0,,,\n" + table(index="{}"))[:, 0]).tolist() == [True] + [False] * 5


@pytest.mark.parametrize(
    "text",
    [
        "tau,x\n" + table(FREQUENCIES, index="0.75"),
        "x,Generation\n" + table(FREQUENCIES).replace("\n", ",50\n"),
        "# replicate tau x\n" + table(FREQUENCIES, separator=" ", index="7 0.5"),
        "cycle,freq\n-,%\n" + table(FREQUENCIES, index="301"),
        ",tau,x\n" + table(FREQUENCIES, index="{},0.5"),
        table(FREQUENCIES, index="0.5"),
    ],
)
def test_a_column_of_times_is_not_taken_for_a_letter(tmp_path, text):
    assert read(tmp_path, text, letters=2).tolist() == FREQUENCIES


def test_rows_at_other_times_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"has none at 0\.5: its times run from 1 to 5"):
        read(tmp_path, "generation,x\n" + table(FREQUENCIES, index="{}"), letters=2)


LONG = [(path, time, 0.125 * path + time / 64) for path in (1, 2, 3) for time in (0, 5, 10, 20)]


@pytest.mark.parametrize("times", [(5, 10, 20), (0, 20), (10,)])
@pytest.mark.parametrize(
    "text",
    [
        "replicate,generation,freq\n" + table(LONG),
        "Rep;Cycle;p\n" + table(sorted(LONG, key=lambda row: row[1]), ";").replace(".", ","),
        ",run,tick,A,a\n" + table([(f"run {path}", time, x, 1 - x) for path, time, x in LONG], index="{}"),
        "generation freq\n" + table([row[1:] for row in LONG], " "),
    ],
)
def test_paths_in_long_format(tmp_path, text, times):
    found = read(tmp_path, text, letters=2, times=times).reshape(3, len(times), -1)[..., 0]
    assert found.tolist() == [[0.125 * path + time / 64 for time in times] for path in (1, 2, 3)]


@pytest.mark.parametrize("fixed", [0, 40])
def test_a_log_may_stop_only_where_its_path_must_stay(tmp_path, fixed):
    (path := tmp_path / "log.csv").write_text(f"rep,gen,n\na,1,3\na,2,{fixed}\nb,1,2\nb,2,1\nb,3,4\n")
    with open_draws(path, 2, 40, (1, 3), absorbing=True) as rows:
        assert rows.read(0, 2).tolist() == [[3, fixed], [2, 4]]
    with pytest.raises(ValueError, match="replicate 'a' has none at 3"):
        read_file(path, 2, 40, (1, 3))
    with pytest.raises(ValueError, match="replicate 'b' has none at 4"), open_draws(path, 2, 40, (1, 4), True):
        pass


def test_a_replicate_that_is_logged_twice_is_refused(tmp_path):
    with pytest.raises(ValueError, match="replicate '1' has two rows at the time 0"):
        read(tmp_path, "replicate,generation,freq\n" + table(LONG * 2), letters=2, times=(5, 10))


@pytest.mark.parametrize("copies", [None, 25])
def test_decimal_commas_are_told_from_two_columns_of_counts(tmp_path, copies):
    column = partial(read, tmp_path, letters=2, copies=copies)
    assert column("1\n0,04\n0\n0,2\n0\n").ravel().tolist() == [1, 0.04, 0, 0.2, 0]
    assert column("0,25\n" * 3)[0].tolist() == ([0, 25] if copies else [0.25])


def test_paths_under_a_header_of_their_times(tmp_path):
    assert read(tmp_path, "5,10,20\n" + table(), letters=2, times=(5, 10, 20)).tolist() == ROWS


def save_appended(path, rows):
    with path.open("wb") as file:
        for part in (rows[:2], rows[2], rows[3:]):
            np.save(file, part)


def save_safetensors(path, rows):
    pytest.importorskip("safetensors.numpy").save_file({"x": rows, "tau": np.ones(1)}, path)


def save_tensors(path, rows):
    torch = pytest.importorskip("torch")
    torch.save({"x": torch.tensor(rows, requires_grad=True), "tau": 0.5}, path)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npy", save_appended),
        ("a.npz", lambda path, rows: np.savez(path, rows)),
        ("a.npz", lambda path, rows: np.savez_compressed(path, x0=rows[0], draws=np.asfortranarray(rows), tau=0.5)),
        ("a.safetensors", save_safetensors),
        ("a.pt", save_tensors),
        ("a.csv.gz", lambda path, rows: path.write_bytes(gzip.compress(table().encode()))),
    ],
)
def test_other_kinds_of_file_are_read_whole_or_refused_once_cut(tmp_path, name, save):
    save(path := tmp_path / name, np.array(ROWS))
    assert read_file(path).tolist() == ROWS
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="cannot read"):
        read_file(path)


def test_an_archive_with_two_candidates_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", early=ROWS, late=ROWS)
    with pytest.raises(ValueError, match=r"early \(5, 3\), late"):
        read_file(tmp_path / "a.npz")


def test_a_torch_file_of_other_objects_is_not_loaded(tmp_path):
    pytest.importorskip("torch").save(np.array(ROWS), tmp_path / "a.pt")
    with pytest.raises(ValueError, match="nothing else is loaded"):
        read_file(tmp_path / "a.pt")


@pytest.mark.parametrize("suffix", [".pkl", ".parquet", ".npy.gz"])
def test_other_formats_are_refused_by_name(tmp_path, suffix):
    (path := tmp_path / f"a{suffix}").write_text(table())
    with pytest.raises(ValueError, match=f"{suffix} files are not read"):
        read_file(path)


def test_no_row_is_lost_between_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 100)
    assert read(tmp_path, "A,C,G\n" + table() * 300).tolist() == ROWS * 300


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}]), "object, not real numbers"),
        (np.zeros((3, 50)), "transpose"),
        (np.zeros((0, 3)), "no draws"),
        (np.zeros((5, 3), complex), "not real numbers"),
    ],
)
def test_unreadable_arrays_name_the_cause(tmp_path, array, cause):
    np.save(tmp_path / "draws.npy", array)
    with pytest.raises(ValueError, match=cause), open_draws(tmp_path / "draws.npy", 3):
        pass


def test_an_array_cut_short_is_refused(tmp_path):
    path = tmp_path / "draws.npy"
    np.save(path, ROWS)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="cut short"), open_draws(path, 3):
        pass


@pytest.mark.parametrize("order", "CF")
def test_leading_axes_are_flattened(tmp_path, order):
    np.save(tmp_path / "draws.npy", np.array([ROWS, ROWS], order=order))
    with open_draws(tmp_path / "draws.npy", 3) as rows:
        assert sorted(rows.read(0, 3).tolist() + rows.read(3, 99).tolist()) == sorted(ROWS * 2)


def test_float32_is_told_from_its_shortest_printed_form():
    draws = np.random.default_rng(0).dirichlet([1, 1, 1], 500)
    assert find_rounding(draws).description == "float64"
    assert find_rounding(draws.astype(np.float32).astype(str).astype(np.float64)).description == "float32"


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(["0.5", "1", "0", "nan", "x", ",", ";", " ", "\t", "\n", "\n", '"', "#", "\0"])))
def test_any_text_is_read_or_refused(tmp_path_factory, pieces):
    try:
        rows = read(tmp_path_factory.getbasetemp(), "".join(pieces), letters=2)
    except ValueError as error:
        assert "cannot read" in str(error)
    else:
        assert len(rows) > 0
        assert rows.shape[1] <= 2
