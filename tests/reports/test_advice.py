"""The report's advice follows from each pattern's commonest cause."""

from logs import record, summary_of, write_run

from kestrel_bench.reports import plot
from kestrel_bench.reports.write import write_reports


def failures(pattern, *causes):
    return [record(pattern, f"q{n}", 0, cause=cause) for n, cause in enumerate(causes)]


def test_patterns_with_the_same_commonest_cause_share_their_advice(tmp_path):
    records = failures("single", "arithmetic", "arithmetic", "unexplained", "unexplained")
    for pattern in ("skills", "handoffs"):
        records += failures(pattern, "doc_not_seen", "doc_not_seen", "arithmetic")
    records += [record("skills", f"e{n}", None) for n in range(5)]
    assert summary_of(tmp_path, records).advice == [
        "Advice (questions): In skills and handoffs the commonest cause is doc_not_seen: a needed "
        "document was never read (4 of 6 failures). Load the documents in code. In single the "
        "commonest cause is arithmetic: a sum was wrong (2 of 4 failures). Give the agent a "
        "calculator tool."
    ]


def test_after_explain_the_advice_is_the_measured_gain(tmp_path):
    records = failures("router", *["doc_not_seen"] * 5)
    for line, place in zip(records, ["documents", "documents", "handoff", "model"], strict=False):
        line["lost_to"] = place
    [advice] = summary_of(tmp_path, records).advice
    assert "With the right documents, router would have got at least 2 more of 5." in advice
    assert "commonest" not in advice
    records[-1]["lost_to"] = "model"
    assert "router would have got 1 more of 5" in summary_of(tmp_path, records).advice[0]


def test_a_smoke_run_and_a_studys_own_causes_get_no_advice(tmp_path):
    assert not summary_of(tmp_path, failures("single", "arithmetic", "arithmetic")).advice
    assert not summary_of(tmp_path, failures("prose", *["record_dropped"] * 3)).advice


def test_the_advice_is_in_every_report(tmp_path, monkeypatch):
    monkeypatch.setattr(plot, "write_plot", lambda *args: None)
    terminal = write_reports(write_run(tmp_path, failures("single", *["arithmetic"] * 3)))
    files = [(tmp_path / name).read_text() for name in ("README.md", "summary.json", "report.html")]
    assert all("a calculator tool" in " ".join(text.split()) for text in [terminal, *files])
