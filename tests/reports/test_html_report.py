import os
import shlex
import shutil
from types import SimpleNamespace

import pytest
from logs import article, call, record, scores, summary_of

from kestrel_bench.reports import page as html

MARKUP = "</script><!--<script><img src=x onerror=alert(1)>\"'&amp;{{7*7}}</svg><marquee>"
SHIPPING = SimpleNamespace(name="shipping", text="Zone 5 costs $18.00. " * 20)


@pytest.fixture(scope="module")
def browser():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=found, args=flags)


@pytest.fixture
def report(browser, tmp_path):
    """Opens the report of some episodes. A script error, an alert or a request fails the test."""
    page, faults = browser.new_page(offline=True), []
    address = (tmp_path / "report.html").as_uri()
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda fault: faults.append(str(fault)))
    page.on("request", lambda request: request.url == address or faults.append(request.url))

    def open_report(lines, **fields):
        html.write_html(tmp_path, summary_of(tmp_path, lines, **fields))
        page.goto(address)
        return page

    yield open_report
    page.close()
    assert not faults


def relay(pattern="subagents", **fields):
    calls = [
        call("Supervise.", "The fee?", agent="boss", reply="Asking."),
        call(SHIPPING.text, "Zone 5?", agent="shipping", reply="It is 18.", prompt=1200),
        call("Supervise.", "The fee?", "Asking.", "It is 18.", agent="boss"),
    ]
    why = {"cause": "doc_not_seen", "explanation": "membership was never seen.", "failed_call": 2}
    return record(pattern, score=0, calls=calls, documents=[SHIPPING], **why | fields)


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def test_the_page_opens_with_the_verdict_the_chart_and_a_mark_for_each_episode(report):
    page = report(article())
    assert "skills did best" in page.inner_text(".verdict")
    assert (page.locator("svg circle").count(), page.locator("svg .interval").count()) == (10, 5)
    assert texts(page, "#grid thead th")[1:3] == ["single", "skills"]
    assert page.locator("#grid button").count() == 255
    assert page.locator("#grid .correct").count() == 48 + 45 + 39 + 37 + 27 + 12


def test_a_click_shows_a_lane_for_each_agent_and_marks_the_failing_call(report):
    page = report([record(), relay(task="q00"), relay()])
    page.get_by_title("subagents, q01, seed 42: doc not seen").click()
    assert texts(page, ".agent") == ["boss", "shipping"]
    first, second, third = (card.bounding_box()["x"] for card in page.locator(".call").all())
    assert first == third < second
    assert texts(page, ".call .doc") == ["shipping"]
    assert "1,200 in, 10 out" in texts(page, ".call")[1]
    assert SHIPPING.text in texts(page, ".call pre")
    assert texts(page, ".failed header b") == ["3. boss"]
    assert "membership was never seen." in page.inner_text(".why")

    page.select_option("#beside", label="skills: correct")
    left, right = (episode.bounding_box() for episode in page.locator(".episode").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]


def test_the_keyboard_reaches_an_episode_and_comes_back(report):
    page = report([*scores("single", [1, 1]), *scores("skills", [1, 0])])
    page.focus("#find")
    for key in ("Tab", "ArrowRight", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#task") == "q02"
    assert page.inner_text(".episode h3").startswith("skills")
    page.keyboard.press("Escape")
    assert page.get_attribute(":focus", "title") == "skills, q02, seed 42: unexplained"


def test_markup_stays_text_everywhere(report):
    tool = {"function": {"name": MARKUP, "arguments": MARKUP}}
    one = call(MARKUP * 3, MARKUP, agent=MARKUP, reply=MARKUP, tool_calls=[tool, 7], tools=[tool])
    fields = dict.fromkeys(("condition", "round", "kind", "cause", "explanation", "answer"), MARKUP)
    fields |= {"calls": [one], "documents": [SimpleNamespace(name=MARKUP, text=MARKUP)]}
    lines = [record(MARKUP, MARKUP + n, 0, measures={MARKUP: MARKUP}, **fields) for n in "123"]
    lines.append(record("__proto__", "constructor", None, condition=MARKUP, explanation=MARKUP))
    page = report(lines, model=MARKUP, name=MARKUP, experiment=MARKUP)
    page.get_by_title(f"{MARKUP}1").click()
    for selector in ("h1", ".verdict", ".notes", ".scores", "#grid", "#legend", "#task", ".why"):
        assert MARKUP in "".join(texts(page, selector)), selector
    assert texts(page, ".agent") == texts(page, ".doc") == [MARKUP]
    assert texts(page, ".call pre") == [MARKUP * 3, MARKUP, MARKUP, MARKUP, "7"]
    assert page.locator("img, marquee").count() == 0


def test_every_outcome_has_its_own_letters_and_the_legend_filters(report):
    causes = ["fact_lost", "file_lost", "日本"]
    lines = [record(task=cause, score=0, cause=cause) for cause in causes]
    lines += [record(), record(task="old", stale=True), record(task="down", score=None)]
    page = report(lines)
    assert len(set(texts(page, "#grid button"))) == 6
    assert page.get_by_title("skills, old, seed 42: stale").count() == 1
    assert page.get_by_title("skills, down, seed 42: error").count() == 1
    page.locator("#legend").get_by_text("file lost").click()
    assert texts(page, "#grid tbody th") == ["file_lost "]


def test_conditions_and_pages_reach_every_task(report):
    page = report([record(condition="n=10"), *scores("skills", [1] * 130, condition="n=2")])
    assert page.inner_text("#range") == "1 to 100 of 130 tasks"
    page.click("#next")
    assert texts(page, "#grid tbody th")[::29] == ["q101 ", "q130 "]
    page.select_option("#condition", label="n=10")
    assert page.inner_text("#range") == "1 task"


def test_a_phone_never_scrolls_sideways_and_the_theme_follows_the_system(report):
    page = report([relay(f"a_long_name_of_pattern_{n}", explanation="x" * 300) for n in range(12)])
    page.set_viewport_size({"width": 375, "height": 700})
    page.locator("#grid button").first.click()
    page.select_option("#beside", index=1)
    for selector in ("html", "dialog"):
        assert page.locator(selector).evaluate("node => node.scrollWidth") <= 375
    reds = []
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        colour = page.locator("body").evaluate("node => getComputedStyle(node).backgroundColor")
        reds.append(int(colour[4:].split(",")[0]))
    assert reds[0] < 50 and reds[1] > 200


@pytest.mark.parametrize(("cap", "value"), [("MOST_TRANSCRIPTS", 1), ("MOST_MEGABYTES", 1e-6)])
def test_past_a_cap_an_episode_points_to_show(report, monkeypatch, tmp_path, cap, value):
    monkeypatch.setattr(html, cap, value)
    page = report([record(), relay(task="it's $(odd)")])
    assert "the first 1 of 2" in page.inner_text("#left-out")
    page.get_by_title("subagents").click()
    assert "membership was never seen." in page.inner_text(".why")
    command = shlex.split(page.inner_text(".episode pre"))
    assert command[2:] == ["show", tmp_path.name, "subagents", "it's $(odd)", "--seed", "42"]


def test_an_empty_run_has_a_page(report):
    assert "no episodes" in report([]).inner_text(".verdict")


def test_a_document_is_stored_once(tmp_path):
    html.write_html(tmp_path, summary_of(tmp_path, [relay(seed=seed) for seed in range(5)]))
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count(SHIPPING.text) == 1


def test_a_write_that_is_interrupted_leaves_the_old_page(tmp_path, monkeypatch):
    def interrupt(record):
        raise KeyboardInterrupt

    summary = summary_of(tmp_path, [relay()])
    (tmp_path / "report.html").write_bytes(b"old")
    monkeypatch.setattr(html, "steps_of", interrupt)
    with pytest.raises(KeyboardInterrupt):
        html.write_html(tmp_path, summary)
    assert [path.read_bytes() for path in tmp_path.glob("*report*")] == [b"old"]
