from tools import speed


def test_every_sample_is_in_the_stored_logs():
    assert len(speed.sample("patterns")) == 10
    assert [len(speed.sample(name)) for name in ("short", "long")] == [8, 4]


def test_a_replay_prints_a_row_for_the_engine(tiny_model, monkeypatch, capsys):
    request = {"messages": [{"role": "user", "content": "Count to ten."}], "max_tokens": 2}
    monkeypatch.setattr(speed, "sample", lambda *_: [[request, request], [request]])
    speed.main(["--engine", "wheel", "--model", str(tiny_model), "--slots", "2"])
    engine, slots, *_, written = capsys.readouterr().out.splitlines()[2].replace("|", " ").split()
    assert (engine, slots, written) == ("wheel", "2", "6")
