"""Jobs of 2, 3 and 4 ranks against one process. Each launch runs many of programs/cases.py."""

import pytest

from support.ranks import launch

CASES = {
    1: ["fit_shares_the_work"],
    2: [
        "weights_equal_one_process",
        "graphs_hold_the_collectives",
        "a_step_that_reads_on_one_rank",
        "models_that_were_never_compiled_start_equal",
        "groups_masters_and_averages_equal_one_process",
        "half_precision",
        "partial_updates",
        "sparse_updates",
        "accumulated_gradients",
        "batch_norm_matches_float64",
        "ranks_that_differ_are_told_how",
        "fit_takes_any_step_and_batches",
        "each_rank_resumes_with_its_own_gradients",
        "time_major_ranks_weigh_as_their_losses_do",
        "states_hold_what_sparse_updates_have_not_sent",
    ],
    3: [
        "weights_equal_one_process",
        "raw_collectives",
        "fit_shares_the_work",
    ],
    4: ["weights_equal_one_process"],
}
THROUGH_THE_HOST = {2: ["raw_collectives", "half_precision", "batch_norm_matches_float64"]}


def check(count, dev, folder, cases):
    status, out, err = launch(count, "cases.py", dev, folder, *cases)
    assert (status, out.split()) == (0, cases), err


def test_ranks_agree_with_one_process(dev, tmp_path):
    if str(dev).startswith("cuda"):
        pytest.skip("NCCL needs a card for each rank.")
    for count, cases in (CASES if str(dev) == "cpu" else THROUGH_THE_HOST).items():
        check(count, dev, tmp_path, cases)
