"""The HTML report in a real browser, with 10,000 results."""

import pytest

from browser import headless_browser
from compilezoo.reports.html import html_page
from compilezoo.reports.severity import MARKS
from compilezoo.results.result import CallCounts, Divergence, PartResult
from records import BREAK, HOSTILE, MISMATCH, UNBUILT, many_results, record, result

GUARD = "kwargs['cache'].seen == 6"
DRIFT = Divergence(
    call=1, row=0, step=3, reference_token=4, candidate_token=9, gap=0.5, tolerance=1e-4,
    gap_by_step=[0.0, 1e-6, 0.5, None],
)  # fmt: skip
PARTS = [
    PartResult(name="three_beams", path="dynamic_cache", outcome="pass"),
    PartResult(name="three_beams", path="static_cache", outcome="fail", failure=MISMATCH),
]
PLANTED = (
    result("ZDrifts", MISMATCH.model_copy(update={"divergence": DRIFT}), seed=2**63, seconds=9999),
    result("ZRecompiles", BREAK.model_copy(update={"kind": "recompile"}), calls=[CallCounts(failed_guards=[GUARD])]),
    result("ZBreaks", BREAK),
    result("ZBreaksToo", BREAK, scenario="beam"),
    result("ZFlaky", outcome="flaky", earlier_failures=[MISMATCH]),
    result("ZUnbuilt", UNBUILT),
    result("ZHealed", expected=False),
    result("YStatic", backend="none"),
    result("YReplayed", device="cuda"),
    result("YTraced", backend="aot_eager"),
    result("YTraced", MISMATCH, scenario="beam", expected=True, parts=PARTS),
    result("YTraced", scenario="capture", backend="eager"),
    result(f"Z{HOSTILE}", BREAK.model_copy(update={"message": HOSTILE, "function": HOSTILE}), notes=[HOSTILE]),
)
ROWS = ".matrix tbody th"


@pytest.fixture(scope="module")
def opened(bundled, tmp_path_factory):
    path = tmp_path_factory.mktemp("html") / "report.html"
    path.write_text(html_page(record(*PLANTED, *many_results(10_000 - len(PLANTED))), bundled), encoding="utf-8")
    with headless_browser() as browser:
        browser.open(path)
        yield browser, path


@pytest.fixture
def page(opened):
    browser, _ = opened
    browser.run("document.querySelector('dialog').close(); location.hash = 'view=matrix'")
    yield browser
    assert browser.errors() == []


def test_matrix_starts_with_what_is_red_and_holds_every_result(page):
    assert page.texts("h1 span, #count") == ["7 unexpected in 10000 cases", "10,000 of 10,000 cases"]
    assert [name[0] for name in page.texts(ROWS)[:8]] == [*"ZZZZZZZZ"]
    assert page.texts(".answer")[8] == "≠ no: wrong output"
    page.click(".more + .more")
    assert len(page.texts(".matrix button")) == 10_000
    assert page.run("return performance.getEntriesByType('resource')") == []


def test_each_severity_and_each_reach_has_a_sign_of_its_own(page):
    assert len(set(page.texts("#statuses .mark"))) == len(MARKS)


def test_the_page_opens_on_what_is_new_and_goes_on_by_severity(page, opened):
    page.open(opened[1])
    assert [title.split(" (")[0].split(":")[0] for title in page.texts("#view h2")] == [
        "New",
        *(f"Known and {each}" for each in ("silent", "raising", "slow")),
    ]
    assert "unexpected failure, silent" in page.texts("summary")[0]


def test_a_row_tells_how_far_a_model_got_and_its_exceptions(page):
    page.type("#search", "ytraced")
    assert page.texts(".answer, .except, .capture") == ["◐ yes, as traced", "silent in beam", "yes"]
    page.click("[title*='known failure, silent']")
    assert page.texts("#parts td") == ["three_beams", "pass", "silent (mismatch)", ""]
    page.run("document.querySelector('dialog').close(); location.hash = 'view=matrix&search=ystatic'")
    assert page.texts(".answer") == ["○ not tried"]


@pytest.mark.parametrize(("results", "mood"), [([], "good"), ([result("B", MISMATCH, expected=True)], "mixed")])
def test_the_headline_is_green_only_without_failures(bundled, results, mood):
    assert f'<span class="{mood}">Nothing unexpected' in html_page(record(result(), *results), bundled)


def test_search_and_filters_combine_and_survive_a_reload(page, opened):
    page.type("#search", "ROUTER.forward break")
    assert page.texts(ROWS) == ["ZBreaks", "ZBreaksToo"]
    page.type("select[name=scenario]", "beam")
    assert page.texts(ROWS) == ["ZBreaksToo"]
    page.open(opened[1], page.run("return location.hash.slice(1)"))
    assert page.texts(ROWS) == ["ZBreaksToo"]
    page.click("#clear")
    page.click("#statuses [value='harness error']")
    assert page.texts(ROWS) == ["ZUnbuilt"]


def test_mismatch_has_its_plot_and_its_command(page):
    page.click("[title^='ZDrifts']")
    assert page.texts("#command") == [f"compilezoo check ZDrifts --backend inductor --seed {2**63}"]
    assert page.texts("svg circle") == ["new token 1: 0.0", "new token 2: 0.0000010"]
    assert page.texts("svg rect") == ["new token 3: 0.50", "new token 4: not finite"]
    points = page.run("return document.querySelector('polyline').getAttribute('points')")
    zero, noise, fault, infinite = (float(point.split(",")[1]) for point in points.split())
    assert zero > noise > page.run("return document.querySelector('.limit').y1.baseVal.value") > fault > infinite


def test_recompile_shows_its_guard(page):
    page.click("[title^='ZRecompiles']")
    assert GUARD in page.texts("dialog pre")


def test_failures_are_grouped_by_cause(page, bundled):
    page.click("#views [value=causes]")
    page.click("details:nth-child(2) summary")
    assert "graph_break at dynamo in Router.forward · unexpected failure, slow · 2 cases" in page.texts("summary")[1]
    assert page.texts("details[open] .link") == ["ZBreaks", "ZBreaksToo"]
    assert sum(bundled.causes["cache_implementation_ignored"] in summary for summary in page.texts("summary")) == 1


def test_upstream_flaky_and_slowest(page):
    page.type("#search", "llama4forcausal")
    assert page.texts(".matrix .flag")[:2] == ["no", "yes ≠"]
    page.click("#views [value=upstream]")
    assert page.texts("#view td")[:3] == ["Llama4ForCausalLM", "no", "yes"]
    page.click("#clear")
    page.click("#views [value=flaky]")
    assert page.texts("#view td")[::3] == ["ZFlaky", "mismatch at static_cache"]
    page.click("#views [value=slowest]")
    seconds = [float(cell) for cell in page.texts("#view td:last-child")]
    assert (seconds[0], seconds) == (9999, sorted(seconds, reverse=True))


def test_text_stays_text(page):
    page.type("#search", "onerror")
    page.click("#views [value=causes]")
    page.click("summary")
    page.click("details .link")
    assert page.texts("#detail-title") == [f"✖ Z{HOSTILE}: unexpected failure"]
    assert (page.texts("img"), page.run("return document.title")) == ([], "compilezoo: 7 unexpected in 10000 cases")
