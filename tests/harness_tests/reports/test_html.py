"""The HTML report in a real browser, with 10,000 results."""

import re
import shlex

import pytest
from selenium.webdriver import Keys

import compilezoo
from browser import headless_browser
from compilezoo.registry.bugs import bugs
from compilezoo.registry.names import classes_named
from compilezoo.reports.html import html_page
from compilezoo.reports.severity import MARKS
from compilezoo.results.result import CallCounts, Divergence, PartResult
from edited_transformers import edited, link_transformers
from pages import ROOT
from pytest_process import run_command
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
MISTRAL = "MistralForCausalLM"


@pytest.fixture(scope="module")
def browser():
    with headless_browser() as browser:
        yield browser


@pytest.fixture(scope="module")
def large(bundled, tmp_path_factory):
    path = tmp_path_factory.mktemp("html") / "report.html"
    path.write_text(html_page(record(*PLANTED, *many_results(10_000 - len(PLANTED))), bundled), encoding="utf-8")
    return path


@pytest.fixture
def page(browser, large):
    if not browser.driver.current_url.startswith(large.as_uri()):
        browser.open(large)
    go(browser, "view=matrix")
    yield browser
    assert browser.errors() == []


def go(page, fragment):
    page.run("location.hash = arguments[0]", fragment)
    page.settle()


def test_the_page_says_what_it_checks_and_opens_on_what_is_new(page, large):
    page.open(large)
    assert "static cache and a compiled forward" in page.texts("header p")[0]
    assert page.texts("#run > :first-child, #count") == ["7 unexpected in 10000 cases", "10,000 of 10,000 cases"]
    assert page.texts("#view h2") == ["New failures: 6 cases", "Flaky: 1 case", "Mended: 1 case"]
    assert page.texts("summary")[0] == "mismatch at static_cache · silent · 1 case in ZDrifts"
    assert page.run("return performance.getEntriesByType('resource')") == []


def test_matrix_starts_with_what_is_red_and_keeps_the_focus_when_it_shows_all(page):
    assert [name[0] for name in page.texts(ROWS)[:8]] == [*"ZZZZZZZZ"]
    page.type(".more + .more", Keys.ENTER)
    assert len(page.texts(".matrix .mark")) == 10_000
    assert page.focused() == page.texts(ROWS)[50]


def test_each_severity_and_each_reach_has_a_sign_of_its_own(page):
    assert len(set(page.texts("#statuses .mark"))) == len(MARKS)


def test_the_filter_silent_keeps_a_new_silent_failure(page):
    go(page, "view=news")
    page.click("#statuses [value=silent]")
    assert page.texts("#view h2") == ["New failures: 1 case"]


@pytest.mark.parametrize(
    "name", ["Whisper", "Llama-4", "llama4_text", "Qwen/Qwen2.5-VL-7B-Instruct", "google/gemma-2-9b"]
)
def test_search_takes_names_as_show_does(page, bundled, name):
    go(page, "")
    page.type("#search", name)
    wanted = classes_named(bundled, name)[0]
    assert wanted
    assert set(wanted) <= set(page.texts(".models strong")[: len(wanted) + 1])


@pytest.mark.parametrize("view", ["models", "causes", "news", "matrix"])
@pytest.mark.parametrize("name", ["zzz", "Qwen/Qwen3-30B-A3B"])
def test_a_search_that_finds_nothing_reads_as_no_pass(page, view, name):
    go(page, f"view={view}&search={name}")
    assert "says nothing of it" in page.texts(".empty")[0]


@pytest.mark.parametrize("name", [MISTRAL, "Llama4ForCausalLM", "LEDForConditionalGeneration"])
def test_a_model_has_the_answer_of_the_api_and_the_run_stands_apart(page, name):
    go(page, f"model={name}")
    answer = compilezoo.support(name).answer
    limits = (*answer.because, *answer.unless, *answer.in_eager, *answer.shared)
    assert page.texts("#title")[0].endswith(f"{name}: {answer.headline}")
    assert page.texts(".limits a") == [limit.trigger.replace("`", "") for limit in limits]
    assert page.texts("h3")[-1] == "What this run measured"


def test_causes_are_the_whole_registrys(page, bundled):
    known = {bug.name: bug for bug in bugs(bundled) if bug.name}
    go(page, "view=causes")
    assert page.texts("#view h2")[0].startswith(f"{sum(bug.severity == 'silent' for bug in bugs(bundled))} silent")
    go(page, "cause=live_query_offset")
    assert f"{len(known['live_query_offset'].names)} models in the registry" in page.texts("h3")


def test_the_keyboard_reaches_a_fix_and_back_returns_step_by_step(page, large):
    go(page, "")
    page.type("#search", "live query offset")
    page.type(".causes a", Keys.ENTER)
    page.settle()
    assert page.focused().endswith("live_query_offset")
    page.press(Keys.TAB, Keys.ENTER)
    assert page.run("return getSelection().toString()").startswith("compilezoo fix live_query_offset")
    page.click(".names a")
    address, title = page.run("return location.hash.slice(1)"), page.texts("#title")
    for wanted in ("#title", ".causes strong"):
        page.driver.back()
        page.settle()
        assert page.texts(wanted)[0].endswith("live_query_offset")
    page.open(large, address)
    assert page.texts("#title") == title


@pytest.mark.parametrize(("results", "mood"), [([], "good"), ([result("B", MISMATCH, expected=True)], "mixed")])
def test_the_headline_is_green_only_without_failures(bundled, results, mood):
    assert f'<span class="{mood}">Nothing unexpected' in html_page(record(result(), *results), bundled)


def test_search_and_filters_combine_and_survive_a_reload(page, large):
    page.type("#search", "ROUTER.forward break")
    assert page.texts(ROWS) == ["ZBreaks", "ZBreaksToo"]
    page.type("select[name=scenario]", "beam")
    assert page.texts(ROWS) == ["ZBreaksToo"]
    page.open(large, page.run("return location.hash.slice(1)"))
    assert page.texts(ROWS) == ["ZBreaksToo"]


def test_mismatch_has_its_plot_and_its_command(page):
    page.click("[title^='ZDrifts']")
    assert page.texts(".command") == [f"compilezoo check ZDrifts --backend inductor --seed {2**63}"]
    assert page.texts("svg circle") == ["new token 1: 0.0", "new token 2: 0.0000010"]
    assert page.texts("svg rect") == ["new token 3: 0.50", "new token 4: not finite"]
    points = page.run("return document.querySelector('polyline').getAttribute('points')")
    zero, noise, fault, infinite = (float(point.split(",")[1]) for point in points.split())
    assert zero > noise > page.run("return document.querySelector('.limit').y1.baseVal.value") > fault > infinite


def test_a_case_shows_its_guard_and_its_parts(page):
    page.click("[title^='ZRecompiles']")
    assert GUARD in page.texts("pre")
    go(page, "view=matrix&search=ytraced")
    page.click("[title*='known failure, silent']")
    assert page.texts("#parts td") == ["three_beams", "pass", "silent (mismatch)", ""]


def test_upstream_and_slowest(page):
    go(page, "view=upstream&search=llama4forcausal")
    assert page.texts("#view h2, .models strong")[:2] == [
        "Upstream claims support that the check denies: 1",
        "Llama4ForCausalLM",
    ]
    go(page, "view=slowest")
    seconds = [float(cell) for cell in page.texts("#view td:last-child")]
    assert (seconds[0], seconds) == (9999, sorted(seconds, reverse=True))


def test_text_stays_text(page):
    go(page, "view=news&search=onerror")
    page.click("summary")
    page.click("details a")
    assert page.texts("#title") == [f"✖ Z{HOSTILE}: unexpected failure"]
    page.click("article a")
    assert page.texts("#title") == [f"? Z{HOSTILE}: not measured"]
    assert (page.texts("img"), page.run("return document.title")) == ([], "compilezoo: 7 unexpected in 10000 cases")


def test_nothing_is_wider_than_a_phone(page):
    case = page.run("return document.querySelector('[title^=ZDrifts]').hash.slice(1)")
    views = [f"view={view}" for view in ("models", "news", "causes", "matrix", "upstream", "slowest")]
    widths = "[document.documentElement, ...document.querySelectorAll('.scrolls')].map((each) => each.scrollWidth)"
    with page.as_phone():
        for fragment in (*views, f"model={MISTRAL}", "cause=live_query_offset", case):
            go(page, fragment)
            assert max(page.run(f"return {widths}")) <= max(390, page.run("return outerWidth < 600 ? innerWidth : 0"))


@pytest.mark.slow
@pytest.mark.usefixtures("reference_versions")
def test_two_real_records_of_which_one_has_a_regression(browser, tmp_path):
    """The static sliding layer is off by one, and Llama's rotation has another sign."""
    copy = link_transformers(tmp_path / "src" / "transformers")
    environment = {"PYTHONPATH": f"{copy.parent}:{ROOT / 'harness'}"}

    def run(*arguments):
        return run_command("compilezoo", *arguments, cwd=tmp_path, **environment)

    def with_edit(name, old, new):
        return edited(copy / name, (copy / name).read_text().replace(old, new))

    check = ("check", MISTRAL, "llama", "--variant=default", "--backend=none")
    assert run(*check, "--json=old.json")[0] == 0
    with (
        with_edit("cache_utils.py", "self.keys.roll(-1,", "self.keys.roll(-2,"),
        with_edit("models/llama/modeling_llama.py", "(-x2, x1)", "(x2, -x1)"),
    ):
        assert run(*check, "--json=new.json")[0] == 1
        assert run("report", "new.json", "--baseline=old.json", "--html=new.html", "--markdown=new.md")[0] == 0
        browser.open(tmp_path / "new.html")
        assert browser.texts("#view h2") == ["New failures: 1 case", "Output moved: 1 case"]
        assert browser.texts("summary")[1].startswith("LlamaForCausalLM: moved by")
        assert re.search(r"Run of 20\d\d-", browser.texts("#run")[0])
        assert re.search(r"### New failures.*### Output moved\n\n- Llama", (tmp_path / "new.md").read_text(), re.DOTALL)
        with browser.as_phone():
            browser.click("summary")
            browser.click("details a")
            (reproduce,) = browser.texts(".command")
        assert run(*shlex.split(reproduce)[1:])[0] == 1
    for fragment in (f"model={MISTRAL}", "cause=live_query_offset"):
        go(browser, fragment)
        assert run(*shlex.split(browser.texts(".command")[0])[1:])[0] == 0

    assert run("report", "old.json", "--baseline=new.json", "--html=back.html")[0] == 0
    browser.open(tmp_path / "back.html")
    assert browser.texts("#view h2") == ["Mended: 1 case", "Output moved: 1 case"]
