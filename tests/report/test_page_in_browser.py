import shutil

import pytest
from typer.testing import CliRunner

from wfverify import storage
from wfverify.cli import app

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
FITS = "document.documentElement.scrollWidth <= document.documentElement.clientWidth"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


@pytest.fixture
def page():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        yield browser.new_page(offline=True, viewport={"width": 1200, "height": 800})
        browser.close()


def build(folder, **runs):
    for label, run in runs.items():
        storage.save(folder / label / "results.json", run)
    outcome = CliRunner().invoke(app, ["report", *(str(folder / label) for label in runs), "--out", str(folder)])
    assert outcome.exit_code == 0
    return (folder / "index.html").as_uri()


def test_one_run(tmp_path, page, varied, markup):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    address = build(tmp_path, only=varied)
    page.goto(address)
    assert [url for url in requested if not url.startswith("data:")] == [address]

    assert page.inner_text("h1") == "3 of 4 checks failed"
    assert page.locator("#worst a").all_inner_texts() == [markup]
    assert page.locator("#worst").bounding_box()["y"] < 300
    assert page.locator("script").count() == 0
    assert page.locator("figure img").evaluate("image => image.naturalWidth") > 500
    assert "It grows with τ." in page.inner_text("figcaption")
    commands = page.locator("article code").all_text_contents()
    assert commands == [finding.command for finding in varied.findings[1:] + varied.findings[:1]]

    page.click("#worst a")
    assert page.inner_text(":target .name") == markup
    assert page.is_visible(":target code")

    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate(FITS)
    page.set_viewport_size({"width": 673, "height": 1000})  # A4 between the margins
    page.emulate_media(media="print")
    assert page.evaluate(FITS)
    assert page.pdf().startswith(b"%PDF")


def test_runs_side_by_side(tmp_path, page, results, finding):
    page.goto(build(tmp_path, laptop=results(finding(), finding("more")), server=results(finding(passed=False))))
    assert page.locator(".head .column").all_inner_texts() == ["laptop", "server"]
    assert page.locator(".result .badge").all_inner_texts() == ["PASS", "FAIL", "PASS"]
    assert "not run" in page.inner_text("#checks")
    page.click("#check-1 summary")
    left, right = (run.bounding_box() for run in page.locator("#check-1 .run").all())
    assert left["y"] == right["y"]
    assert (tmp_path / "paper" / "server" / "methods.txt").exists()


def test_the_first_screen_shows_where_it_holds(tmp_path, page, results, finding, probes):
    run = results(finding(passed=False, probes=probes("ffppp"), cause="a cut series", not_covered=["bfloat16"]))
    page.goto(build(tmp_path, only=run))
    assert "Likely cause: a cut series" in page.inner_text("header")
    assert "bfloat16" in page.inner_text("#answer")
    red, green = (page.locator(f"#answer b.{state}").bounding_box() for state in ("fails", "holds"))
    assert red["x"] + red["width"] < green["x"]
    assert green["width"] > 1.5 * red["width"]
    assert green["y"] < 400
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate(FITS)


def test_a_suite_opens_with_a_grid_and_only_its_faults_along_time(tmp_path, page, results, finding, probes):
    findings = []
    for process in "ABCDEFGH":
        for call in ("noise", "score"):
            wrong = (process, call) == ("C", "noise")
            tried = probes("fpp" if wrong else "ppp", call=call, process=process, variant="float64", dtype="float64")
            for probe, digits in zip(tried, (15.0, 12.7, 14.0), strict=True):
                probe.digits = digits if call == "score" else None
            findings.append(finding(f"{process}/{call}", not wrong, probes=tried))
    page.goto(build(tmp_path, only=results(*findings)))
    assert page.locator("#answer .label").all_inner_texts() == ["C/noise, float64"]
    assert page.locator(".grid tbody tr").nth(2).inner_text().split() == ["C", "0.001", "to", "0.1", "FAIL", "✓", "12"]
    page.click(".grid >> text=FAIL")
    assert page.inner_text(":target .name") == "C/noise"
