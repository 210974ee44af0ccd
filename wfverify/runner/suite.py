"""Suite files. Every mistake is refused before anything runs, with its place and the nearest valid name."""

import difflib
import inspect
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from wfverify import checks
from wfverify.checks.context import Device
from wfverify.checks.planted import FAULTS, fault_type
from wfverify.checks.subject import CLAIMS, checked_methods
from wfverify.runner.names import matches, nearest
from wfverify.subjects.arrays import Arrays, installed
from wfverify.subjects.processes import load_subject

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the built-in suites inside the package, and a checkout beside it.
BUILT_IN = (_PACKAGE if (_PACKAGE / "suites/default.toml").exists() else _PACKAGE.parent) / "suites"
MOST_CHECKS = 10_000
STRICT = ConfigDict(extra="forbid", ser_json_inf_nan="strings")


class _File(BaseModel):
    model_config = STRICT

    format: Literal[1] = 1
    title: str = ""
    device: Literal["gpu"] | None = None
    subject: str | None = None
    arrays: Arrays | None = None
    include: list[str] = []
    check: list[dict[str, Any]] = []


class _Entry(NamedTuple):
    """One check as a file states it: a `[[check]]` table, with the keys of one of its `cases` laid over it."""

    table: dict[str, Any]
    number: int
    case: int | None = None


@dataclass(frozen=True)
class Line:
    name: str
    check: str
    arguments: dict[str, Any]
    shown: dict[str, Any]
    """The arguments as JSON, spelled as the suite spells them."""

    @property
    def spreads(self) -> bool:
        return hasattr(checks.load(self.check), "spread")

    @property
    def claim(self) -> str:
        if self.check == "process_method":
            return CLAIMS[self.arguments["methods"][0]]
        return (inspect.getdoc(checks.load(self.check)) or "").partition("\n")[0]


@dataclass(frozen=True)
class Suite:
    title: str
    lines: list[Line]
    left_out: dict[str, str]
    """The names of checks that do not apply to this run, and why."""


def built_in() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load(sources: Sequence[str], device: Device = "cpu", **given: Any) -> Suite:
    """Built-in suites and files, as one. A line that two of them share runs once.

    `draws`, `subject` and `arrays`, unless None, replace those of every check that has them.
    """
    titles, lines, left_out = [], dict[str, Line](), dict[str, str]()
    for source in dict.fromkeys(sources):
        suite = _Reader(source, device, {key: value for key, value in given.items() if value is not None}).suite()
        titles.append(suite.title)
        left_out |= suite.left_out
        for line in suite.lines:
            if lines.setdefault(line.name, line) != line:
                name = f"{source}:{line.name}"
                lines[name] = replace(line, name=name)
    return Suite("; ".join(titles), list(lines.values()), left_out)


def select(lines: list[Line], patterns: Sequence[str]) -> list[Line]:
    """A pattern is a name, the part of names before a slash, a shell-style pattern, or the name of a check."""
    names = [line.name for line in lines]
    chosen: set[str] = set()
    for pattern in patterns:
        matched = [name for name in names if matches(name, pattern)]
        found = [pattern] if pattern in names else matched or [line.name for line in lines if line.check == pattern]
        if not found:
            raise ValueError(f"--only {pattern!r} matches no check; {nearest(pattern, names)}")
        chosen.update(found)
    return [line for line in lines if line.name in chosen] if patterns else lines


@cache
def _parameters(check: str) -> type[BaseModel]:
    function = checks.load(check)
    types = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {
        name: (types[name], ... if parameter.default is parameter.empty else parameter.default)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    if check in FAULTS:
        fields["fault"] = fault_type(check), None
    return create_model(check, __config__=STRICT, **fields)


def _explain(error: ValidationError, keys: Iterable[str]) -> tuple[str, str]:
    """The key at fault, and what is wrong. An unknown key comes first, as it often explains a missing one."""
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    key, *inner = problem["loc"]
    path = str(key) + "".join(f"[{part}]" for part in inner if isinstance(part, int))
    if problem["type"] == "extra_forbidden" and not inner:
        return str(key), f"unknown key {key!r}; {nearest(key, keys)}"
    if state := {"missing": "missing", "extra_forbidden": "unknown"}.get(problem["type"]):
        return str(key), f"{'.'.join(map(str, problem['loc']))} is {state}"
    message = f"{path} {re.sub('^(Value error,|Input|List) ', '', problem['msg'])}, got {problem['input']!r:.80}"
    if problem["type"] == "literal_error" and (choices := re.findall("'(.*?)'", problem["ctx"]["expected"])):
        message += f"; {nearest(problem['input'], choices)}"
    return str(key), message


def _disagreement(arguments: dict[str, Any]) -> tuple[str, str] | None:
    """What is wrong between parameters that mean the same in every check."""
    x0, pi = arguments.get("x0"), arguments.get("pi")
    if isinstance(x0, list) and isinstance(pi, list) and len(x0) != len(pi):
        return "x0", f"x0 has {len(x0)} letters, and pi has {len(pi)}"
    if {"method", "steps"} <= arguments.keys() and (arguments["method"] == "sde") == (arguments["steps"] is None):
        return "method", 'steps must be given with method = "sde", and with no other method'
    return None


def _with_method(line: Line, method: str) -> Line:
    shown = {key: value for key, value in line.shown.items() if key != "methods" and value != "all"}
    return Line(f"{line.name}/{method}", line.check, line.arguments | {"methods": [method]}, shown)


class _Reader:
    def __init__(self, source: str, device: Device, given: dict[str, Any]) -> None:
        self.source, self.device, self.given = source, device, given
        self.left_out: dict[str, str] = {}
        if source not in built_in() and not Path(source).exists():
            kinds = f"a file nor a built-in suite ({', '.join(built_in())})"
            raise ValueError(f"{source} is neither {kinds}; {nearest(source, built_in())}")
        file = BUILT_IN / f"{source}.toml" if source in built_in() else Path(source)
        try:
            self.text = file.read_text(encoding="utf-8-sig")
            self.content = tomllib.loads(self.text)
        except UnicodeDecodeError as error:
            raise ValueError(f"{source} must be saved as UTF-8: {error}") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise ValueError(f"{source} is not valid TOML: {error}") from None

    def suite(self) -> Suite:
        if isinstance(self.content.get("check"), dict | str):
            raise self._refusal(None, "check", "each check must begin with a line [[check]], in double brackets")
        try:
            file = _File.model_validate(self.content)
        except ValidationError as error:
            raise self._refusal(None, *_explain(error, _File.model_fields)) from None
        if file.device and file.device != self.device:
            raise self._refusal(None, "device", f"this suite needs --device {file.device}")
        for name in file.include:
            if name not in built_in():
                raise self._refusal(None, "include", f"{name!r} is no built-in suite; {nearest(name, built_in())}")
        defaults = file.model_dump(include={"subject", "arrays"}, exclude_none=True)
        included = load(file.include, self.device, **defaults | self.given)
        lines, self.left_out = {line.name: line for line in included.lines}, included.left_out
        if len(entries := list(self._entries(file))) > MOST_CHECKS:
            raise ValueError(f"{self.source} has {len(entries):,} checks, and the limit is {MOST_CHECKS:,}")
        for entry in entries:
            for line in self._applying(entry, self._line(entry, defaults), file):
                if line.name in lines:
                    message = f"an earlier check is named {line.name!r}; give each its own name"
                    raise self._refusal(entry, "name", message)
                lines[line.name] = line
        if not lines and not self.left_out:
            raise ValueError(f"{self.source} has no [[check]]")
        return Suite(file.title or Path(self.source).stem, list(lines.values()), self.left_out)

    def _entries(self, file: _File) -> Iterator[_Entry]:
        for number, table in enumerate(file.check):
            shared = {key: value for key, value in table.items() if key != "cases"}
            if "cases" not in table:
                yield _Entry(shared, number)
            elif isinstance(cases := table["cases"], list) and cases and all(isinstance(row, dict) for row in cases):
                yield from (_Entry(shared | row, number, case) for case, row in enumerate(cases))
            else:
                message = 'cases must list one or more rows, such as [{ name = "short", tau = 0.1 }]'
                raise self._refusal(_Entry(shared, number), "cases", message)

    def _applying(self, entry: _Entry, line: Line, file: _File) -> list[Line]:
        """The line, if it applies to this run. A line about a process becomes one for each method."""
        subject, arrays = line.arguments.get("subject"), line.arguments.get("arrays")
        built, reason = self.source in built_in(), ""
        if "subject" not in line.arguments and (file.subject or "subject" in self.given):
            if file.subject:
                raise self._refusal(entry, "check", f"{line.check} checks only wfverify's own code, and not a subject")
            reason = "they check only wfverify's own code"
        elif arrays and not installed(arrays):
            if not built or "arrays" not in entry.table:
                raise self._refusal(entry, "arrays", f"{arrays} is not installed")
            reason = f"{arrays} is not installed"
        elif built and subject and "arrays" in entry.table:
            reason = "they check only wfverify's own code"
        elif line.check != "process_method":
            return [line]
        else:
            process, asked = line.arguments["process"].process(), line.arguments["methods"]
            had = checked_methods(load_subject(subject, process), process)
            missing = [method for method in asked or () if method not in had]
            if not built and (missing or not had):
                message = f"the subject has no {missing[0] if missing else 'method'} to check for {process}"
                raise self._refusal(entry, "methods" if missing else "process", message)
            if methods := [method for method in had if not asked or method in asked]:
                return [_with_method(line, method) for method in methods]
            reason = "the subject does not have their process or methods"
        self.left_out[line.name] = reason
        return []

    def _line(self, entry: _Entry, defaults: dict[str, Any]) -> Line:
        table = dict(entry.table)
        if "check" not in table:
            typo = "".join(f" (found {key!r})" for key in table if difflib.get_close_matches(key.lower(), ["check"]))
            raise self._refusal(entry, "check", f"the key 'check' is missing{typo}")
        check = table.pop("check")
        if not isinstance(check, str) or check not in checks.CHECKS:
            raise self._refusal(entry, "check", f"unknown check {check!r}; {nearest(check, checks.CHECKS)}")
        name = table.pop("name", check)
        if not isinstance(name, str) or not name.strip():
            raise self._refusal(entry, "name", f"name must be text, got {name!r}")
        try:
            model = _parameters(check)
        except ImportError as error:
            raise self._refusal(entry, "check", f"{check} needs a package that is not installed: {error}") from None
        # A built-in line that names a kind of array is there to test that kind.
        kept = {"arrays": table["arrays"]} if "arrays" in table and self.source in built_in() else {}
        table = {key: value for key, value in defaults.items() if key in model.model_fields} | table
        table |= {key: value for key, value in self.given.items() if key in model.model_fields} | kept
        try:
            parameters = model.model_validate(table)
        except ValidationError as error:
            raise self._refusal(entry, *_explain(error, ["name", "cases", *model.model_fields])) from None
        for key, value in table.items():
            if isinstance(value, bool) and not isinstance(getattr(parameters, key), bool):
                raise self._refusal(entry, key, f"{key} should be a number, got {str(value).lower()}")
        if problem := _disagreement(dict(parameters)):
            raise self._refusal(entry, *problem)
        short_forms = {key: value for key, value in table.items() if isinstance(value, dict)}
        return Line(name, check, dict(parameters), parameters.model_dump(mode="json", exclude_none=True) | short_forms)

    def _refusal(self, entry: _Entry | None, key: str, message: str) -> ValueError:
        """tomllib keeps no positions, so look for the key in the text, from the check's header to the next."""
        rows, place = self.text.splitlines(), [self.source]

        def matching(pattern: str, span: Iterable[int]) -> list[int]:
            return [i for i in span if re.match(pattern, rows[i])]

        key_pattern = rf"""[\s\["']*{re.escape(key)}[\s"']*[=\]]"""
        if entry is None:
            found = matching(key_pattern, range(len(rows)))
        else:
            place.append(f"check {entry.number + 1}")
            headers = matching(r"\s*\[\[\s*check\s*\]\]", range(len(rows)))
            header = headers[entry.number : entry.number + 1]  # Empty if the checks are written as inline tables.
            body = range(header[0] + 1, [*headers, len(rows)][entry.number + 1]) if header else range(0)
            found = matching(key_pattern, body) or header
            if entry.case is not None:
                place.append(f"case {entry.case + 1}")
                table = self.content["check"][entry.number]
                if key in table["cases"][entry.case] or key not in table:
                    starts = matching(r"\s*(\{|\[\[\s*check\.cases)", body)
                    found = starts[entry.case :] if len(starts) == len(table["cases"]) else header
        return ValueError(f"{', '.join(place + [f'line {i + 1}' for i in found[:1]])}: {message}")
