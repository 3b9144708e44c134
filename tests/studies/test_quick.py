import pytest
from scripted import in_order, play

from studies.chain import arms as chain
from studies.contract import arms as contract


@pytest.mark.parametrize(
    ("study", "arm", "same_size"),
    [(chain, "single", "--cases 1"), (contract, "prose", "--changes 1")],
)
def test_a_quick_trial_leaves_a_model_as_much_room_as_a_full_run(tmp_path, study, arm, same_size):
    def reply_limits(flags):
        how = {"experiment": study.EXPERIMENT, "respond": in_order({"content": "Done."})}
        outcome = play(tmp_path / flags, "--pattern", arm, *flags.split(), **how)
        return {request["max_tokens"] for request in outcome.requests}

    assert min(reply_limits("--quick")) == min(reply_limits(same_size)) >= 1024
