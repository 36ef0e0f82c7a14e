"""A photo is decoded as seldom as can be, and never with another result."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import robustsign
from robustsign.data import check_log, checking, photo_files
from robustsign.data.loading import open_dataset
from tests.helpers import ColourModel, class_folders, save_photo


@pytest.fixture
def opened(monkeypatch):
    counts, real_open = Counter(), Image.open

    def counting(file, *arguments):
        counts[str(file)] += "photos" in str(file)
        return real_open(file, *arguments)

    monkeypatch.setattr(Image, "open", counting)
    return counts


@pytest.mark.parametrize(("room", "decodes"), [(2**20, 1), (0, 2)])
def test_an_evaluation_decodes_a_photo_once_or_if_it_is_too_large_to_keep_twice(
    tmp_path, opened, monkeypatch, room, decodes
):
    monkeypatch.setattr(photo_files, "MOST_SIGN_BYTES", room)
    dataset = robustsign.load_dataset(class_folders(tmp_path / "photos", each=2))
    for _ in range(3):
        dataset.pixels(range(6), (8, 8))
    assert sorted((+opened).values()) == [decodes] * 6
    if room:
        robustsign.evaluate(ColourModel(), dataset, only="fog,snow,sticker", sticker_size=15)
        assert sorted((+opened).values()) == [1] * 6


def test_kept_pixels_follow_the_crop_the_size_and_the_filter(tmp_path):
    photo = Image.open(save_photo(tmp_path / "a.png", size=(64, 64)))
    (tmp_path / "labels.csv").write_text("path,label,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2\na.png,0,1,2,50,60")
    whole = robustsign.load_dataset(tmp_path)
    whole.read(0).paste(0, (0, 0, 9, 9))
    for dataset, image in 2 * [(whole, photo), (replace(whole, crop=True), photo.crop((1, 2, 50, 60)))]:
        for side, resize in ((4, "bilinear"), (5, "bilinear"), (5, "bicubic")):
            expected = image.resize((side, side), Image.Resampling[resize.upper()])
            assert np.array_equal(dataset.pixels([0], (side, side), resize)[0], expected)


def test_a_killed_check_resumes_and_sees_every_change(tmp_path, opened, monkeypatch):
    data, run, decode = class_folders(tmp_path / "photos"), tmp_path / "run", checking.decode
    monkeypatch.setattr(check_log, "SECONDS_BETWEEN_WRITES", 0)

    def killed_at_the_last_class(path):
        if path.parent.name == "2":
            raise KeyboardInterrupt
        return decode(path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checking, "decode", killed_at_the_last_class)
        open_dataset(data, run=run)
    (log,) = run.iterdir()
    log.write_bytes(log.read_bytes()[:-9])
    save_photo(data / "0/0.png", label=2)
    opened.clear()
    resumed = open_dataset(data, run=run)
    assert opened.total() == 4 + 1 + 1  # not reached, cut off, and changed
    again = open_dataset(data, run=run)
    assert opened.total() == 6
    fresh = open_dataset(data)
    for dataset in (resumed, again):
        assert dataset.digest == fresh.digest and np.array_equal(dataset.measures, fresh.measures)
