"""Two real ranks on gloo: they equal one process with twice the batch, and agree on every fault."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist

from darkroast.distributed.ranks.meeting import fresh_prefix
from darkroast.distributed.ranks.place import STORE_FILE, Place, RankLost
from darkroast.distributed.ranks.training import train_rank
from tests.darknet.support import DETECTOR, write_cfg, write_squares
from tests.distributed.support import (
    PLAIN,
    REGRESSION,
    before_each_pass,
    blobs_of,
    damaged_database,
    darknet_values,
    logged,
    poison,
)
from tests.support.datasets import key_of
from tests.support.training import DATA, HEAD, NET, NOISY, train, write_solver

VALIDATED = {"test_iter": 1, "test_interval": 6}
NO_BATCH_NORM = DETECTOR.replace("batch_normalize=1", "")
DELAYED = NO_BATCH_NORM.replace("filters=8", "filters=8 stopbackward=3")
DARKNET = {"max_batches": 5, "subdivisions": 2, "learning_rate": 0.01, "hue": 0.1}
CAFFE_RUNS = {
    "plain": (PLAIN, {"iter_size": 2, "clip_gradients": 1, "weight_decay": 0.01}),
    "dropout": (DATA + NOISY.splitlines()[2] + HEAD, {"type": '"Adam"'}),
    "batch_norm": (NET, {"max_iter": 1}),
    "not_finite": (PLAIN, {}),
    "diverging": (REGRESSION, {"base_lr": 0.4, "max_iter": 60}),
    "out_of_memory": (PLAIN, {}),
    "short_of_memory": (PLAIN, {"max_iter": 1}),
    "signalled": (NET, {}),
    "failing": (NET, {}),
    "some_bad": (PLAIN, {"max_iter": 3}),
    "too_many_bad": (PLAIN, {}),
    "slow_validation": (NET, VALIDATED),
    "overlap": (PLAIN, {"max_iter": 1, "iter_size": 2}),
    "other_net": (PLAIN, {}),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("ranks")
    damaged_database(root / "some_bad", {2, 7})
    damaged_database(root / "too_many_bad", range(18, 24))
    options = {
        name: {"definition": write_solver(root / name, net, **changes).name}
        for name, (net, changes) in CAFFE_RUNS.items()
    }
    for name, sections in (("darknet", DELAYED), ("darknet_batch_norm", DETECTOR)):
        data = write_squares(root / name, 8)
        write_cfg(root / name / "net.cfg", sections, **DARKNET)
        options[name] = {"definition": "net.cfg", "data": data, "out": root / name / "run"}
    for name, given in options.items():
        (root / name / "options.json").write_text(json.dumps(given, default=str))
    command = [sys.executable, "-m", "tests.distributed.two_ranks", *(root / x for x in options)]
    shared = {**os.environ, STORE_FILE: str(root / "store"), "WORLD_SIZE": "2"}
    ranks = [
        subprocess.Popen(command, env=shared | {"RANK": rank}, cwd=Path(__file__).parents[2])
        for rank in "01"
    ]
    try:
        assert [rank.wait(280) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return root


def outcome(folder):
    """Return what each rank said, having checked that they ended as one."""
    first, second = (json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(2))
    assert (first["state"], first["progress"]) == (second["state"], second["progress"])
    assert not (folder / "unused").exists()
    return first, second


def doubled(folder, name, **options):
    net, changes = CAFFE_RUNS[name]
    solver = write_solver(folder, net.replace("batch_size: 6", "batch_size: 12"), **changes)
    return train(solver, **options)


def test_two_ranks_equal_one_process_with_twice_the_batch(runs, tmp_path):
    assert outcome(runs / "plain")[0]["error"] is None
    single, events = doubled(tmp_path, "plain")
    together = blobs_of(runs / "plain/run/tiny_iter_12.caffemodel")
    np.testing.assert_allclose(together, blobs_of(single.weights), atol=1e-5, rtol=0)
    losses = [entry["loss"] for entry in logged(runs / "plain/run", "stepped")]
    assert losses == pytest.approx([step.loss for step in events.steps], abs=1e-5)
    assert logged(runs / "plain/run", "started")[0]["batch_size"] == 24


def test_with_dropout_they_equal_one_process_with_twice_the_iter_size(runs, tmp_path):
    net, changes = CAFFE_RUNS["dropout"]
    single, _ = train(write_solver(tmp_path, net, **changes, iter_size=2))
    together = blobs_of(runs / "dropout/run/tiny_iter_12.caffemodel")
    np.testing.assert_allclose(together, blobs_of(single.weights), atol=1e-5, rtol=0)


def test_batch_norm_statistics_are_the_mean_of_the_ranks(runs, tmp_path):
    outcome(runs / "batch_norm")
    single, _ = doubled(tmp_path, "batch_norm")
    together = blobs_of(runs / "batch_norm/run/tiny_iter_1.caffemodel", "bn")
    whole = blobs_of(single.weights, "bn")
    assert together[:4] == pytest.approx(whole[:4], abs=1e-6)  # the means
    assert together[8] == 1  # the factor


def test_a_cfg_trains_as_one_with_twice_the_batch_and_subdivisions(runs, tmp_path):
    assert outcome(runs / "darknet")[0]["error"] is None
    cfg = write_cfg(tmp_path / "net.cfg", DELAYED, **DARKNET | {"batch": 8, "subdivisions": 4})
    single, _ = train(cfg, data=runs / "darknet/squares.data", out=tmp_path)
    together = darknet_values(runs / "darknet/run/net_final.weights")
    np.testing.assert_allclose(together, darknet_values(single.weights), atol=1e-5, rtol=0)
    assert outcome(runs / "darknet_batch_norm")[0]["progress"]["iteration"] == 5


def test_a_step_that_is_not_finite_on_one_rank_is_skipped_by_both(runs, tmp_path):
    assert outcome(runs / "not_finite")[0]["progress"]["batch_number"] == 26

    def prepare(recipe):
        before_each_pass(recipe, lambda batch: batch.number == 1 and poison(batch))

    single, _ = doubled(tmp_path, "not_finite", prepare=prepare)
    together = blobs_of(runs / "not_finite/run/tiny_iter_12.caffemodel")
    np.testing.assert_allclose(together, blobs_of(single.weights), atol=1e-5, rtol=0)


def test_ranks_go_back_together(runs):
    first, _ = outcome(runs / "diverging")
    assert first["error"] is None
    assert first["progress"]["rollbacks"] > 0


def test_when_one_rank_runs_out_of_memory_both_split_their_batches(runs, tmp_path):
    assert outcome(runs / "short_of_memory")[0]["progress"]["parts"] == 3
    assert outcome(runs / "out_of_memory")[0]["progress"]["parts"] == 2
    single, _ = doubled(tmp_path, "out_of_memory")
    together = blobs_of(runs / "out_of_memory/run/tiny_iter_12.caffemodel")
    np.testing.assert_allclose(together, blobs_of(single.weights), atol=1e-5, rtol=0)


def test_signals_to_one_rank_hold_for_both(runs):
    assert all("SIGTERM at iteration 5" in rank["error"] for rank in outcome(runs / "signalled"))
    assert [entry["iteration"] for entry in logged(runs / "signalled/run", "saved")] == [2, 5]


def test_one_ranks_error_ends_both_after_a_snapshot(runs):
    first, second = outcome(runs / "failing")
    assert first["error"] == "db: the disk is gone (on rank 1)\n  fix: mount it"
    assert second["error"] == "db: the disk is gone\n  fix: mount it"
    assert (runs / "failing/run/tiny_iter_3.solverstate").exists()


def test_bad_samples_of_all_ranks_go_in_one_list(runs):
    assert outcome(runs / "some_bad")[0]["error"] is None
    assert (runs / "some_bad/run/bad.list").read_text().split() == [key_of(2), key_of(7)]


def test_too_many_bad_samples_on_one_rank_stop_both(runs):
    assert all("5 of its 40 samples" in rank["error"] for rank in outcome(runs / "too_many_bad"))
    assert (runs / "too_many_bad/run/tiny_iter_1.solverstate").exists()


def test_rank_0_gives_signs_of_life_while_it_validates(runs):
    assert outcome(runs / "slow_validation")[1]["error"] is None
    tested = logged(runs / "slow_validation/run", "tested")
    assert [entry["iteration"] for entry in tested] == [0, 6, 12]


def test_gradients_travel_during_the_last_backward_pass_only(runs):
    notes = outcome(runs / "overlap")[0]["notes"]
    step = notes[notes.index("forward") :]
    assert step[:4] == ["forward", "first layer", "forward", "sum"]
    assert "first layer" in step[4:]


def test_ranks_with_different_nets_are_refused(runs):
    for rank in range(2):
        error = json.loads((runs / f"other_net/rank{rank}.json").read_text())["error"]
        assert "rank 1 differs from rank 0 in its net" in error


def test_restarted_ranks_ignore_what_dead_ones_left_in_the_store():
    store, places = dist.HashStore(), [Place(rank, 3, rank, 3) for rank in range(3)]
    with pytest.raises(RankLost, match="rank 0 did not join"):
        fresh_prefix(store, places[1], timeout=0)
    with pytest.raises(RankLost, match="rank 1, 2 did not join"):
        fresh_prefix(store, places[0], timeout=0)
    with ThreadPoolExecutor(3) as pool:
        attempts = [
            set(pool.map(lambda place: fresh_prefix(store, place, 120), places)) for _ in range(3)
        ]
    assert [len(prefixes) for prefixes in attempts] == [1, 1, 1]
    assert len(set.union(*attempts)) == 3


def test_one_rank_equals_a_lone_process(device, tmp_path, monkeypatch):
    """On CUDA, this goes through NCCL."""
    monkeypatch.setenv(STORE_FILE, str(tmp_path / "store"))
    solver, backends = write_solver(tmp_path, **VALIDATED), set()
    single, _ = train(solver, device=device.type, out=tmp_path / "single")
    ranked = train_rank(
        solver,
        Place(0, 1, 0, 1),
        device=device.type,
        workers=0,
        quiet=True,
        listeners=[lambda _: backends.add(dist.get_backend())],
    )
    assert ranked.weights.read_bytes() == single.weights.read_bytes()
    assert backends == {"gloo" if device == torch.device("cpu") else "cpu:gloo,cuda:nccl"}
