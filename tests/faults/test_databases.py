"""Rows 11 to 15, 37 and 38 of docs/faults.md. Darknet has no databases."""

import os

import numpy as np
import pytest

from darkroast.data.quarantine import read_quarantine
from darkroast.formats.caffe.blobs import read_binaryproto
from darkroast.formats.caffe.datum import encode_datum, pack_datum
from darkroast.formats.databases import DamagedDatabase
from darkroast.training import events as training_events
from darkroast.training.events import Saved
from tests.faults.setups import at_step
from tests.support.commands import darkroast
from tests.support.datasets import (
    flip_in_file,
    key_of,
    noise,
    noise_database,
    png_of,
    write_database,
)
from tests.support.training import NET, Events, train, write_solver


def unsealed(content):
    """A record as Caffe's own tools write it."""
    return pack_datum(content).SerializeToString()


def left_out(solver, index, **options):
    result, events = train(solver, **options)
    (entry,) = read_quarantine(result.folder)
    assert (entry["name"], entry["source"]) == (key_of(index), str(solver.parent / "db"))
    return entry, events


@pytest.mark.parametrize(("record", "reason"), [(unsealed, "CRC"), (encode_datum, "checksum")])
def test_11_a_png_that_goes_bad_after_the_first_epoch(record, reason, tmp_path):
    write_database(tmp_path / "db", (record(png_of(index)) for index in range(60)))
    damage = at_step(10, lambda: flip_in_file(tmp_path / "db/data.mdb", png_of(50)))
    entry, events = left_out(write_solver(tmp_path, max_iter=30), 50, workers=1, listeners=[damage])
    assert reason in entry["reason"]
    assert (entry["iteration"], len(events.steps)) == (18, 30)


@pytest.mark.usefixtures("in_process")
def test_12_a_flipped_bit_in_raw_pixels_is_left_out_of_training_and_validation(tmp_path):
    solver = write_solver(tmp_path, test_iter=6, test_interval=12)
    flip_in_file(tmp_path / "db/data.mdb", noise(20).tobytes())
    entry, events = left_out(solver, 20)
    assert "checksum" in entry["reason"]
    assert "thumbnail" in entry
    assert events.of(training_events.Tested)[0].left_out == 1


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("record", [unsealed, encode_datum])
def test_13_a_raw_record_cut_short(record, tmp_path):
    values = [record(noise(index)) for index in range(40)]
    write_database(tmp_path / "db", [values[0][:100], *values[1:]])
    reason = left_out(write_solver(tmp_path), 0)[0]["reason"]
    assert ("cut short" if record is unsealed else "checksum") in reason


def mixed_sizes(path):
    shapes = [(3, 6, 6), *[(3, 8, 8)] * 39]
    return write_database(path, (unsealed(noise(n, shape)) for n, shape in enumerate(shapes)))


def test_14_mixed_sizes_in_the_mean(tmp_path):
    finished = darkroast("data", "mean", mixed_sizes(tmp_path / "db"), tmp_path / "mean")
    assert f"{key_of(0)}: is 3x6x6, while the others are 3x8x8" in finished.stderr
    expected = np.mean([noise(index) for index in range(1, 40)], 0)
    assert np.allclose(read_binaryproto(tmp_path / "mean")[0], expected)


@pytest.mark.usefixtures("in_process")
def test_15_mixed_sizes_in_a_data_layer(tmp_path):
    mixed_sizes(tmp_path / "db")
    assert "3x6x6, smaller than the crop" in left_out(write_solver(tmp_path), 0)[0]["reason"]


def zero_second_half(file):
    size = file.stat().st_size
    with file.open("r+b") as stream:
        stream.seek(size // 2)
        stream.write(bytes(size - size // 2))


def truncate(file):
    os.truncate(file, file.stat().st_size // 2)


DAMAGES = [pytest.param(truncate, id="37"), pytest.param(zero_second_half, id="38")]


@pytest.mark.parametrize("damage", DAMAGES)
def test_37_and_38_a_damaged_data_file_is_named_at_the_start(damage, tmp_path):
    damage(noise_database(tmp_path / "db", count=600) / "data.mdb")
    for command in (["train", write_solver(tmp_path)], ["data", "scan", tmp_path / "db"]):
        finished = darkroast(*command)
        assert finished.status == 1
        assert "the database is damaged" in finished.stderr
        assert ("truncated" in finished.stderr) == (damage is truncate)


@pytest.mark.parametrize("damage", DAMAGES)
def test_37_and_38_damage_during_a_run_ends_it_with_a_snapshot(damage, tmp_path):
    file = noise_database(tmp_path / "db", count=600) / "data.mdb"
    whole, events = file.read_bytes(), Events()
    solver = write_solver(tmp_path, NET.replace("batch_size: 6", "batch_size: 30"), max_iter=20)
    with pytest.raises(DamagedDatabase, match="copy it again"):
        train(solver, workers=1, listeners=[at_step(2, lambda: damage(file))], seen=events)
    assert events.of(Saved)[-1].iteration == len(events.steps) > 2
    file.write_bytes(whole)
    resumed = train(solver, resume=True)[0].weights.read_bytes()
    assert resumed == train(solver, out=tmp_path / "undisturbed")[0].weights.read_bytes()
