import io
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from logs import article, call, coding, record, scores, summary_of
from scripted import View, play

from kestrel_bench import main
from kestrel_bench.reports import page as html
from kestrel_bench.reports.page import data
from studies import decide, telephone

ROOT = Path(__file__).parents[3]
MARKUP = "</script><!--<script><img src=x onerror=alert(1)>\"'&amp;{{7*7}}</svg><marquee>"
SHIPPING = SimpleNamespace(name="shipping", text="Zone 5 costs $18.00. " * 20)


@pytest.fixture(scope="module")
def browser():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    if found is None:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=found, args=flags)


@pytest.fixture(scope="module")
def tab(browser):
    """One for all the tests, since a new one takes longer than most of them."""
    page, faults = browser.new_page(offline=True), []
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda fault: faults.append(str(fault)))
    page.on("request", lambda sent: "/report" in sent.url or faults.append(sent.url))
    return page, faults


@pytest.fixture
def page(tab):
    """A script error, an alert or a request fails the test."""
    page, faults = tab
    faults.clear()
    page.goto("about:blank")
    page.set_viewport_size({"width": 1280, "height": 720})
    yield page
    assert not faults


@pytest.fixture
def report(page, tmp_path):
    def open_report(lines, **fields):
        html.write_pages(summary_of(tmp_path, lines, **fields))
        return visit(page, tmp_path)

    return open_report


def visit(page, folder, name="report.html"):
    page.goto((folder / name).as_uri())
    return page


NEXT_KEY = """target => {
  const now = document.activeElement, [from, to] = [now, target].map(n => n.closest("#grid tr"));
  if (now === target) return null;
  const ahead = now.compareDocumentPosition(target) & Node.DOCUMENT_POSITION_FOLLOWING;
  if (!from || !to) return ahead ? "Tab" : "Shift+Tab";
  return from === to ? (ahead ? "ArrowRight" : "ArrowLeft") : (ahead ? "ArrowDown" : "ArrowUp");
}"""


@pytest.fixture(params=["1280 mouse", "375 mouse", "1280 keys", "375 keys"])
def use(page, request):
    """Press a control, type in it or choose from it, at one width, by mouse or by keys alone."""
    width, hands = request.param.split()
    page.set_viewport_size({"width": int(width), "height": 720})

    def act(selector, text=None, option=None):
        target = page.locator(selector)
        if hands == "mouse":
            target.select_option(label=option) if option else target.click()
        else:
            for _ in range(80):
                if not (key := target.evaluate(NEXT_KEY)):
                    break
                page.keyboard.press(key)
            assert not key, f"the keyboard does not reach {selector}"
            if not text:
                page.keyboard.press("Enter")
            if option:
                page.keyboard.type(option.partition(":")[0])
                page.keyboard.press("Enter")
        page.keyboard.type(text or "")

    yield act
    assert page.locator("html").evaluate("node => node.scrollWidth") <= int(width)


def expect(page, selector):
    from playwright.sync_api import expect

    return expect(page.locator(selector))


@pytest.fixture(scope="module")
def coded(tmp_path_factory):
    """A coding episode whose file has one wrong rate."""
    source = (ROOT / "tests/blind_kestrel.py").read_text("utf-8").replace('"0.35"', '"0.45"')

    def respond(body):
        view = View(body)
        saving = [("write_file", {"content": source})]
        return view.say("Done.") if view.called else view.say(calls=saving)

    flags = ("--pattern", "single", "--only", "kestrel")
    folder = play(tmp_path_factory.mktemp("coded"), *flags, respond=respond).folder
    return folder, source


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A stored run of a study, with its reports made again."""
    stored = next(ROOT.glob("results/reference/telephone-*"))
    old = shutil.ignore_patterns("*.md", "*.html", "*.png")
    folder = shutil.copytree(stored, tmp_path_factory.mktemp("study") / "run", ignore=old)
    assert main(telephone.EXPERIMENT, ["report", str(folder), "--no-transcripts"]) == 0
    return folder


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


def marks(page):
    """The pattern and task of each mark in the grid."""
    titles = page.locator("#grid button").evaluate_all("all => all.map(node => node.title)")
    return [" ".join(title.split(", ")[:2]) for title in titles]


def shop():
    zebra = [call(SHIPPING.text, "Go on.", reply="A Zèbra\nfee <b>")]
    return [
        record("single", "q01", turns=["What does a kettle cost?"], kind="1 doc"),
        relay(task="q01", turns=["What does a kettle cost?"], kind="1 doc"),
        record("single", "q02", 0, calls=zebra, turns=["And a sofa?"], kind="2 docs"),
        relay(task="q02", turns=["And a sofa?"], kind="2 docs"),
        record("single", "q03", None, kind="2 docs"),
        record("subagents", "q03", turns=["How much?"], kind="2 docs"),
    ]


def test_an_address_gives_the_episode_the_comparison_and_the_call_again(report, use):
    page = report(shop())
    use("[title^='subagents, q02']")
    use("#beside", option="single: unexplained")
    use("text=Go to call 3")
    expect(page, "#call-3").to_be_focused()
    address = page.url
    for again in (page.reload, lambda: (page.goto("about:blank"), page.goto(address))):
        again()
        assert page.inner_text("#task") == "q02"
        assert [text.split()[0] for text in texts(page, ".episode h3")] == ["subagents", "single"]
        expect(page, "#call-3.current").to_be_in_viewport()


def test_back_gives_the_grid_as_it_was_and_forward_the_episode(report, use):
    page = report([*shop(), *(relay(task=f"r{n}") for n in range(20))])
    use("#legend button:has-text('doc not seen')")
    use("[title^='subagents, r12,']")
    before = marks(page), page.evaluate("scrollY")
    page.go_back()
    expect(page, "#viewer").to_be_hidden()
    assert (marks(page), page.evaluate("scrollY")) == before and before[1] > 0
    expect(page, "[title^='subagents, r12,']").to_be_focused()
    page.go_forward()
    expect(page, "#task").to_be_visible()
    page.keyboard.press("Escape")
    page.reload()
    assert page.locator("#viewer").is_hidden() and marks(page) == before[0]


def test_a_search_and_the_filters_narrow_the_grid_and_are_in_the_address(report, use):
    page = report(shop())
    assert texts(page, ".question") == ["What does a kettle cost?", "And a sofa?", "How much?"]
    use("#search", text="KETTLE")
    page.reload()
    assert (page.input_value("#search"), marks(page)) == ("KETTLE", ["single q01", "subagents q01"])
    page.go_back()  # the whole word is one step
    expect(page, "#grid button").to_have_count(6)
    use("#kind", option="2 docs")
    use("#pattern", option="subagents")
    page.reload()
    assert marks(page) == ["subagents q02", "subagents q03"]
    use("#clear")
    use("#pattern", option="single")
    use("#against", option="subagents")
    page.reload()
    assert marks(page) == ["single q01", "subagents q01"]


def test_a_search_reads_the_transcripts_and_nothing_of_their_packaging(report):
    page = report(shop())
    for words, found in {
        "ze\u0300bra": ["single q02"],
        "$18.00": [],
        "subagents kettle": ["subagents q01"],
        "doc_not_seen sofa": ["subagents q02"],
        '"zèbra fee"': ["single q02"],
        "<b> sofa": ["single q02"],
        '"is 18"': ["subagents q01", "subagents q02"],
        "“server is gone”": ["single q03"],
        '"18 is"': [],
        "nfee": [],
        "steps": [],
        ".*(": [],
    }.items():
        page.fill("#search", words)
        assert marks(page) == found, words
    page.fill("#search", "supervise")
    assert marks(page) == []
    page.select_option("#prompts", label="prompts too")
    page.click("[title^='subagents, q01']")
    assert page.locator("#call-1 mark").is_visible()  # in a system prompt, which is else folded


def test_a_study_has_its_own_page_and_an_episode_shows_each_hop(page, use, study):
    visit(page, study)
    finding = page.inner_text(".verdict p >> nth=0")
    assert finding.startswith("Constraints kept to the end (notes of 40 words): ")
    assert finding in (study / "README.md").read_text("utf-8")[:600]
    assert page.inner_text("h1").endswith("?") and len(texts(page, ".patterns dd")) == 13
    expect(page, "#study img >> nth=0").to_be_in_viewport(ratio=0.6)
    assert page.locator("#study img").first.evaluate(
        "n => n.getBoundingClientRect().right <= innerWidth"
    )
    expect(page, "summary:text('also called its arms')").to_be_in_viewport()
    if page.viewport_size["width"] > 1000:
        expect(page, ".patterns dd >> nth=-1").to_be_in_viewport()
    assert "Backlog fits" in texts(page, "#study th")
    use("[title^='prose,']")
    assert texts(page, ".evidence th")[:2] == ["access", "payment"]
    assert texts(page, ".evidence tbody td")[:2] == ["research", "missing"]


def test_a_race_opens_with_its_decision_and_its_candidates_and_shows_no_test(page, tmp_path):
    flags = ("--pattern", "single,skills", "--only", "q01,q02,q03,q04")
    folder = play(tmp_path, *flags, experiment=decide.EXPERIMENT).folder
    assert main(decide.EXPERIMENT, ["report", str(folder), "--no-transcripts"]) == 0
    page.set_viewport_size({"width": 375, "height": 720})
    for name in ("report.html", "report-shared.html"):
        visit(page, folder, name)
        assert page.inner_text("main p >> nth=0").startswith("Build skills: one agent")
        assert texts(page, "#study tbody td:first-child") == ["skills", "single"]
        assert page.locator("#study .scroll").evaluate("n => n.scrollWidth <= n.clientWidth")
        assert not re.search("95% (CI|interval)|Holm", page.locator("main").text_content())


def test_a_coding_episode_shows_its_file_and_its_failed_cases_by_rule(page, use, coded):
    folder, source = coded
    visit(page, folder)
    use("#grid button")
    assert texts(page, ".evidence h4")[0] == "The file as last saved, by agent"
    assert texts(page, ".evidence pre") == [source]
    assert page.locator(".code > span").count() == len(source.splitlines())  # which are numbered
    passed = int(page.inner_text(".facts dd >> nth=1").split()[0])
    assert len(set(texts(page, ".rule li b"))) == 60 - passed > 0
    assert "discount" in texts(page, ".rule summary")[0]
    expect(page, ".rule li >> nth=0").to_contain_text(re.compile(r"expected [\d.]+, got [\d.]+"))
    assert page.locator("dialog").evaluate("node => node.scrollWidth == node.clientWidth")


def test_an_older_log_shows_the_saved_file_in_its_call(report):
    tool = {"function": {"name": "write_file", "arguments": '{"content": "a = 1\\nb = 2"}'}}
    page = report([coding(passed=3, calls=[call(tool_calls=[tool])])])
    page.click("#grid button")
    assert "content:\na = 1\nb = 2" in texts(page, ".call pre")
    assert "No file was saved" not in page.inner_text(".evidence")


def test_the_shared_page_has_the_findings_and_no_episodes(page, use, study):
    visit(page, study, "report-shared.html")
    assert "Constraints kept to the end" in page.inner_text(".verdict")
    assert (page.locator("#study img").count(), page.locator("#plots img").count()) == (4, 1)
    assert "constraint_missing" in page.inner_text("#tables")
    assert "clock repairers" in (study / "report.html").read_text("utf-8")
    assert "clock repairers" not in page.content() and not page.locator("script").count()
    use("summary:text('Cost')")
    assert page.locator("#tables details:not([open])").count() == 1


def test_the_first_screen_says_which_pattern_how_sure_and_at_what_cost(report, use):
    page = report(article(), prices={"main": {"sent": 1, "written": 1, "cached": 1}})
    assert re.search(r"skills did best.*luck.*\$4.39 per 1,000", page.inner_text(".verdict"))
    expect(page, ".verdict").to_be_in_viewport(ratio=1)


def test_two_episodes_have_a_summary_and_a_way_to_the_second(report, use):
    page = report(shop())
    page.goto(f"{page.url}#task=q02&episode=subagents&beside=single")  # no seed, and no round
    assert "boss: none; shipping: shipping" in texts(page, "#difference td")
    use("#difference button")
    expect(page, ".episode h3 >> nth=1").to_be_in_viewport()


def test_a_repaired_call_stands_beside_the_original(report):
    repair = {"step": "documents", "call": 0, "messages": [], "reply": MARKUP, "right": True}
    page = report([relay(lost_to="documents", repairs=[repair], measures={"share": 2 / 3})])
    page.click("#grid button")
    assert ["repair" in card.get_attribute("class") for card in page.locator(".call").all()][
        :3
    ] == [False, True, False]
    assert texts(page, ".repair pre") == [MARKUP] and "0.6667" in texts(page, ".facts dd")


def test_the_grid_keeps_its_names_and_filters_and_says_that_there_is_more(report):
    page = report(scores("skills", [1] * 130))
    page.fill("#search", "skills")
    page.click("nav >> text=Tables")
    assert page.input_value("#search") == "skills" and "search=skills" in page.url
    page.locator("#next").scroll_into_view_if_needed()
    page.locator("#grid button").last.scroll_into_view_if_needed()
    expect(page, "#grid thead").to_be_in_viewport()
    assert page.inner_text("#next") == "Next: 30 more tasks"


def test_a_plot_is_dark_in_the_dark_theme(page, study):
    from PIL import Image

    page.emulate_media(color_scheme="dark")
    picture = visit(page, study).locator("#study img").first.screenshot()
    page.emulate_media(color_scheme="light")
    assert max(Image.open(io.BytesIO(picture)).convert("RGB").getpixel((360, 40))) < 50


def test_an_address_that_fits_nothing_says_so(report, page):
    address = report(shop()).url
    page.goto(f"{address}#task=gone&page=-7&pattern=%ff&call=]")
    expect(page, "#asked").to_contain_text("no such episode")
    page.click("#close")
    page.click("#clear")
    assert len(marks(page)) == 6


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 375)])
def test_axe_finds_nothing_serious(report, page, study, coded, scheme, width):
    from axe_playwright_python.sync_playwright import Axe

    def check():
        found = Axe().run(page).response["violations"]
        serious = [each for each in found if each["impact"] in ("serious", "critical")]
        assert not [(each["id"], each["nodes"][0]["html"]) for each in serious]

    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 720})
    hues = [record("router", f"q{n:02}", 0, cause=f"cause_{n}") for n in range(1, 11)]
    report([*shop()[:4], *scores("single", [1] * 3)[2:], relay(task="q03"), *hues])
    page.fill("#search", "o")
    check()
    page.click("[title^='subagents, q01']")
    check()
    visit(page, study, "report-shared.html")
    check()
    visit(page, coded[0]).click("#grid button")
    check()


def test_the_page_opens_with_the_verdict_and_a_mark_for_each_episode(report):
    page = report(article())
    assert "skills did best" in page.inner_text(".verdict")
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


def test_markup_stays_text_everywhere(report, tmp_path):
    tool = {"function": {"name": MARKUP, "arguments": MARKUP}}
    one = call(MARKUP * 3, MARKUP, agent=MARKUP, reply=MARKUP, tool_calls=[tool, 7], tools=[tool])
    fields = dict.fromkeys(("condition", "round", "kind", "cause", "explanation", "answer"), MARKUP)
    fields |= {"calls": [one], "documents": [SimpleNamespace(name=MARKUP, text=MARKUP)]}
    case = {"rules": [MARKUP], "name": MARKUP, "got": MARKUP}
    fields |= {"turns": [MARKUP], "passed": 0, "coding": {"file": MARKUP, "failed": [case]}}
    fields["measures"] = {MARKUP: [{MARKUP: MARKUP}], "writer": MARKUP}
    lines = [record(MARKUP, MARKUP + n, 0, **fields) for n in "123"]
    lines.append(record("__proto__", "constructor", None, condition=MARKUP, explanation=MARKUP))
    (tmp_path / "study.md").write_text(f"{MARKUP}\n\n![far](//example.com/a.png)", "utf-8")
    page = report(lines, model=MARKUP, name=MARKUP, experiment=MARKUP)
    page.get_by_title(f"{MARKUP}1").click()
    for selector in ".eyebrow .verdict .notes #tables #grid #legend #asked .why .rule".split():  # noqa: SIM905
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
    assert marks(page) == ["skills file_lost"]


def test_conditions_and_pages_reach_every_task(report):
    page = report([record(condition="n=10"), *scores("skills", [1] * 130, condition="n=2")])
    assert page.inner_text("#range") == "131 episodes of 131 tasks, page 1 of 2"
    page.click("#next")
    page.reload()
    assert texts(page, "#grid tbody b")[::29] == ["q101", "q130"]
    page.select_option("#condition", label="n=10")
    assert page.inner_text("#range") == "1 episode of 1 task"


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
    monkeypatch.setattr(data, cap, value)
    page = report([record(), relay(task="it's $(odd)")])
    assert "the first 1 of 2" in page.inner_text("#left-out")
    page.get_by_title("subagents").click()
    assert "membership was never seen." in page.inner_text(".why")
    command = shlex.split(page.inner_text(".episode pre"))
    assert command[2:] == ["show", tmp_path.name, "subagents", "it's $(odd)", "--seed", "42"]


def test_an_empty_run_has_a_page(report):
    assert "no episodes" in report([]).inner_text(".verdict")


def test_a_document_is_stored_once(tmp_path):
    html.write_pages(summary_of(tmp_path, [relay(seed=seed) for seed in range(5)]))
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count(SHIPPING.text) == 1


def test_a_write_that_is_interrupted_leaves_the_old_page(tmp_path, monkeypatch):
    def interrupt(record):
        raise KeyboardInterrupt

    summary = summary_of(tmp_path, [relay()])
    (tmp_path / "report.html").write_bytes(b"old")
    monkeypatch.setattr(data, "steps_of", interrupt)
    with pytest.raises(KeyboardInterrupt):
        html.write_pages(summary)
    assert [path.read_bytes() for path in tmp_path.glob("*report*")] == [b"old"]
