import contextlib
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wfverify import checks
from wfverify.runner import suite

GOOD = """title = "Mine"

[[check]]
name = "first"
check = "loss_and_fixation"
x0 = [0.5, 0.5]
tau = 1

[[check]]
name = "group/second"
check = "draw_law"
psi = 4
pi = { letters = 3 }
x0 = [1, 0, 0]
tau = inf
draws = 1e4
method = "exact"
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **options):
        (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
        return suite.load([str(tmp_path / "mine.toml")], **options)

    return load


def test_values_arrive_typed(load):
    arguments = load(GOOD).lines[1].arguments
    assert (arguments["pi"], arguments["tau"], arguments["draws"]) == ([1 / 3] * 3, math.inf, 10_000)
    assert [line.arguments["draws"] for line in load(GOOD, draws=77).lines] == [77, 77]


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load(GOOD.replace("\n", "\r\n\r\n"), "utf-8-sig") == load(GOOD)
    with pytest.raises(ValueError, match="UTF-8"):
        load(GOOD, "utf-16")


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("psi =", "pis =", "check 2, line 12: unknown key 'pis'; the nearest is 'pi"),
        ("psi =", "PSI =", "line 12: unknown key 'PSI'; the nearest is 'psi'"),
        ('"draw_law"', '"draws_law"', "check 2, line 11: unknown check 'draws_law'; the nearest is 'draw_law'"),
        ('"exact"', '"grifiths"', "line 17: method should be .*, got 'grifiths'; the nearest is 'griffiths'"),
        ('"exact"', '"sde"', "line 17: steps must be given"),
        ("tau = 1\n", "tau = -1\n", "check 1, line 7: tau must be from 1e-6 to inf, got -1"),
        ("tau = 1\n", "tau = nan\n", "line 7: tau must be"),
        ("tau = 1\n", "tau = true\n", "line 7: tau "),
        ("tau = 1\n", "", "check 1, line 3: tau is missing"),
        ("[0.5, 0.5]", "[0.5, 0.6]", "line 6: x0 must sum to 1"),
        ("[0.5, 0.5]", '[0.5, "half"]', r"line 6: x0\[1\] should be a valid number"),
        ("[1, 0, 0]", "[1, 0]", "line 14: x0 has 2 letters, and pi has 3"),
        ("letters = 3", "letters = 70000", "line 13: pi must be a list"),
        ("1e4", "1e30", "line 16: draws "),
        ("title", "titel", "line 1: unknown key 'titel'; the nearest is 'title'"),
        ("[[check]]", "[[checks]]", "line 3: unknown key 'checks'; the nearest is 'check'"),
        ('check = "draw', 'chek = "draw', "check 2, line 9: the key 'check' is missing .found 'chek'"),
        ('"group/second"', '"first"', "line 10: an earlier check is named 'first'"),
        ('title = "Mine"', 'include = ["defualt"]', "line 1: .* the nearest is 'default'"),
        ('title = "Mine"', "format = 2", "line 1: format should be 1"),
        ("psi = 4", "psi = 4,0", r"not valid TOML: .*line 12"),
        (GOOD, "", r"has no \[\[check\]\]"),
        (GOOD, '[check]\ncheck = "draw_law"', "double brackets"),
    ],
    ids=range(23),
)
def test_a_mistake_is_refused_with_its_place(load, right, wrong, message):
    with pytest.raises(ValueError, match=message):
        load(GOOD.replace(right, wrong))


ROWS = """[[check]]
check = "loss_and_fixation"
x0 = [0.5, 0.5]
tau = 1
cases = [
    { name = "first" },
    { name = "group/second", check = "draw_law", psi = 4, pi = { letters = 3 }, x0 = [1, 0, 0], tau = inf },
]
"""


def test_rows_are_laid_over_their_table(load):
    assert load(ROWS, draws=9).lines == load(GOOD, draws=9).lines


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("tau = inf", "tau = -1", "check 1, case 2, line 7: tau must be"),
        ("tau = 1\n", "tau = -1\n", "check 1, case 1, line 4: tau must be"),
        ("psi = 4, ", "", "case 2, line 7: psi is missing"),
        ("group/second", "first", "case 2, line 7: an earlier check is named 'first'"),
        ('{ name = "first" }', "3", "check 1, line 5: cases must list"),
        ("cases", "case", "unknown key 'case'; the nearest is 'cases'"),
        ('{ name = "first" },', "{}," * 10_000, "10,001 checks, and the limit is 10,000"),
    ],
    ids=range(7),
)
def test_a_mistake_in_a_row_is_refused_with_its_place(load, right, wrong, message):
    with pytest.raises(ValueError, match=message):
        load(ROWS.replace(right, wrong))


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.integers(0, len(GOOD)), st.integers(0, 12), st.text('[]{}=,."\n 1eac-é', max_size=5))
def test_any_damage_is_read_or_refused(tmp_path_factory, start, length, text):
    path = tmp_path_factory.getbasetemp() / "damaged.toml"
    path.write_text(GOOD[:start] + text + GOOD[start + length :], encoding="utf-8")
    with contextlib.suppress(ValueError):
        assert all(line.check in checks.CHECKS for line in suite.load([str(path)]).lines)


def test_selection(load):
    lines = load(GOOD).lines
    for pattern in ("group", "group/second", "*sec*", "draw_law"):
        assert suite.select(lines, [pattern]) == lines[1:]
    with pytest.raises(ValueError, match="the nearest is 'first'"):
        suite.select(lines, ["frist"])


def test_suites_combine_without_losing_or_repeating_a_check(tmp_path):
    assert suite.load(["default", "full"]).lines == suite.load(["full"]).lines
    for name, text in (("a", GOOD), ("b", GOOD.replace("tau = 1", "tau = 2"))):
        (tmp_path / name).write_text(text)
    names = [line.name for line in suite.load([str(tmp_path / "a"), str(tmp_path / "b")]).lines]
    assert names == ["first", "group/second", f"{tmp_path / 'b'}:first"]


def test_every_check_is_in_a_built_in_suite_and_states_its_claim():
    lines = suite.load(suite.built_in(), "gpu").lines
    assert {line.check for line in lines} == set(checks.CHECKS)
    assert all(line.claim for line in lines)
