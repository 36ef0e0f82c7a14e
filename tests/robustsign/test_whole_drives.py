"""A video with its labelled tracks as --data."""

import numpy as np
import pandas as pd
import pytest

import robustsign
from robustsign.data.photos.check_log import CheckLog
from robustsign.data.photos.video import Video
from robustsign.data.photos.video_frames import VideoFrames
from robustsign.evaluation.store import OutcomeStore
from robustsign.results.aspects import aspects_of
from robustsign.results.pairing import pair_figures
from tests import drives
from tests.helpers import ColourModel, cli, figures, replayed, requirements
from tests.tiny_detectors import NAMES, Squares, save_detector


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drive")
    drives.write_video(folder / "drive.mp4")
    (folder / "drive.csv").write_text(drives.as_table())
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_detector(tmp_path_factory.mktemp("model") / "squares.onnx", Squares())


def check_against_brute_force(run, rule):
    ends, spare, phantoms = drives.expected(rule)
    approaches = pd.read_csv(run / "approaches.csv").query("condition == 'clean'").sort_values("first_file")
    assert approaches.decided_name.fillna("").tolist() == ends
    np.testing.assert_allclose(approaches.seconds_to_spare, spare)
    row = pd.read_csv(run / "results.csv", index_col="condition").loc["clean"]
    right = int(np.isfinite(spare).sum())
    assert (row.approaches_correct, row.approaches_undecided) == (right, ends.count(""))
    assert row.approaches_wrong == len(ends) - right - ends.count("")
    assert (row.phantoms, row.imagined, row.frames) == (phantoms, 8, drives.FRAMES)
    assert row.phantoms_per_minute == pytest.approx(60 * phantoms * drives.RATE / drives.FRAMES)


@pytest.mark.parametrize("rule", ["last", "majority", "2-in-a-row", "3-in-a-row"])
def test_decisions_and_counts_agree_with_brute_force(folder, model, tmp_path, rule):
    flags = () if rule == "majority" else ("--decision", rule)
    cli("attack", "--model", model, "--data", folder / "drive.mp4", "--only", "clean", "--run", tmp_path, *flags)
    check_against_brute_force(tmp_path, rule)


def test_a_killed_run_resumes_and_a_held_phantom_replays(folder, model, tmp_path, monkeypatch):
    command = "attack", "--model", model, "--data", folder, "--only", "phantom_optimized", "--run", tmp_path
    command += "--decision", "3-in-a-row", "--phantom-seconds", 0.4, "--linf-images", 2
    commit, commits = OutcomeStore.commit, []

    def commit_and_die(store):
        commit(store)
        commits.append(store)
        if len(commits) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(OutcomeStore, "commit", commit_and_die)
    cli(*command, status=4)
    cli(*command)
    assert len(commits) == drives.FRAMES / 4 + 2
    check_against_brute_force(tmp_path, "3-in-a-row")
    row = figures(tmp_path).loc["phantom_optimized"]
    assert (row.n, row.approaches, row.approaches_correct) == (8, 2, 0)
    assert replayed(tmp_path)


def test_a_phantom_that_is_too_brief_for_the_rule_shows_nothing(folder, model, tmp_path):
    wanted = requirements(tmp_path, condition="phantom", at_least=0.1)
    results = robustsign.verify(model, folder, wanted, decision="3-in-a-row", phantom_seconds=0.2, limit=2)
    assert results.outcome == "inconclusive" and "too few frames" in results.verdicts()[0].explanation


def test_phantoms_per_minute_in_requirements_and_the_gate(folder, model, tmp_path):
    lines = [{"condition": "clean", "count": "phantoms", "at_most": limit} for limit in (2, 50, 400)]
    results = robustsign.verify(model, folder, requirements(tmp_path, *lines))
    assert [verdict.outcome for verdict in results.verdicts()] == ["fail", "inconclusive", "pass"]
    assert "45 per minute" in results.verdicts()[0].tally
    aspects = aspects_of(pair_figures(results, results).pairs[0], results)
    assert [one.found for one in aspects if one.name == "accepted phantoms"] == ["from 3 to 3 in 2 stretches"]
    sampled = robustsign.verify(model, folder, requirements(tmp_path, lines[2]), limit=2)
    assert sampled.outcome == "inconclusive" and "every frame" in sampled.verdicts()[0].explanation


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("annotations.xml", drives.as_cvat()),
        ("drive.json", drives.as_coco()),
        ("drive.json", drives.as_coco(1, lambda number: {"frame_id": number, "video_id": 3})),
        ("t.csv", "Drive 7\n\n" + drives.as_table("Frame,Track ID,Class,X1,Y1,X2,Y2").replace(",", ";")),
        ("t.csv", drives.as_table("time,track,label,left,top,right,bottom", lambda number: number / drives.RATE)),
        ("t.csv", drives.as_table("file,track,label,xmin,ymin,xmax,ymax", lambda number: f"{number:05}.jpg")),
    ],
    ids=["CVAT", "COCO", "COCO from 1", "a spreadsheet", "by time", "by name"],
)
def test_every_format_gives_the_same_signs(folder, tmp_path, name, text):
    (tmp_path / "drive.mp4").symlink_to(folder / "drive.mp4")
    (tmp_path / name).write_text(text)
    expected = robustsign.load_dataset(folder)
    for found in (robustsign.load_dataset(path) for path in (tmp_path / "drive.mp4", tmp_path / name)):
        assert found.digest == expected.digest and len(found.empty_frames) == len(expected.empty_frames) == 18


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (drives.as_table(when=lambda number: number + 30), "has the frames 0 to 39"),
        (drives.as_table("frame,note,label,xmin,ymin,xmax,ymax"), "have no track"),
        (drives.as_table("when,track,label,xmin,ymin,xmax,ymax"), "does not say in which frame"),
        (drives.as_table("frame,track,label,x,y,w,h"), "No tracks were found"),
    ],
    ids=["another video's", "no tracks", "no frames", "no corners"],
)
def test_tracks_that_do_not_fit_are_refused_with_the_cause(folder, tmp_path, text, cause):
    (tmp_path / "drive.mp4").symlink_to(folder / "drive.mp4")
    (tmp_path / "drive.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        robustsign.load_dataset(tmp_path / "drive.mp4")


def test_a_sign_between_two_labelled_frames_is_no_phantom(folder, model, tmp_path):
    (tmp_path / "drive.mp4").symlink_to(folder / "drive.mp4")
    rows = [row for row in drives.as_table().splitlines() if not row.startswith(("5,", "25,"))]
    (tmp_path / "drive.csv").write_text("\n".join(rows))
    assert sum(robustsign.evaluate(model, tmp_path, only="clean").figures[0].frames.imagined) == 8


def test_a_classifier_gets_the_boxes_of_a_video(folder):
    results = robustsign.evaluate(ColourModel(), folder, only="clean", classes=NAMES, image_size=8, decision="last")
    assert results.to_frame().approaches[0] == len(drives.TRACKS)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("b.mp4", "libx264", {"bf": "3"}), ("b.ts", "mpeg2video", {"bf": "2"}), ("b.avi", "mpeg4", {"bf": "2"})],
)
def test_any_frame_equals_that_of_reading_from_the_start(tmp_path, name, codec, options):
    path = drives.write_video(tmp_path / name, codec, "yuv420p", **options)
    in_order = [frame.tobytes() for frame in Video(path).frames()]
    frames = VideoFrames(path, CheckLog(None))
    assert len(frames) == len(in_order) == drives.FRAMES
    for number in np.random.default_rng(0).integers(drives.FRAMES, size=60):
        assert frames.open(frames.name(number)).tobytes() == in_order[number]
