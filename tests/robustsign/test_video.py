"""`predict` on videos, and with detectors."""

import re
from fractions import Fraction

import numpy as np
import pytest
import torch
from PIL import Image

from robustsign.data.photos.video import Video
from tests.helpers import COLOURS, ColourModel, cli, save_onnx

av = pytest.importorskip("av", reason='needs the extra "video"')
pytest.importorskip("trackers", reason='needs the extra "video"')

RED, GREEN, BLUE, HIDDEN = 0, 1, 2, None
UPPER = [GREEN, HIDDEN, GREEN, GREEN, GREEN, RED, HIDDEN, HIDDEN, GREEN, RED, RED]
LOWER = [HIDDEN] * 3 + [BLUE] * 8


class Squares(torch.nn.Module):
    """A detector in YOLOv8's layout. It finds a bright square in each half of the frame, and names its colour."""

    def forward(self, frames):
        rows, columns = torch.arange(64.0)[:, None] + 0.5, torch.arange(64.0) + 0.5
        found = []
        for half in (rows < 32, rows >= 32):
            bright = (frames.amax(1) > 0.5) * half * 1.0
            area = bright.sum((1, 2)).clamp(min=1)
            box = [(bright * columns).sum((1, 2)) / area, (bright * rows).sum((1, 2)) / area, area.sqrt(), area.sqrt()]
            found.append(torch.cat([torch.stack(box, 1), (frames * bright[:, None]).sum((2, 3)) / area[:, None]], 1))
        return torch.cat([torch.stack(found, 2), torch.zeros(1, 7, 82)], 2)


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    (folder / "classes.txt").write_text("red\ngreen\nblue\n")
    return (
        "--model",
        save_onnx(Squares(), folder / "squares.onnx", torch.zeros(1, 3, 64, 64)),
        "--classes",
        folder / "classes.txt",
    )


def frame(number):
    """Two signs on one pole, which grow and move to the right."""
    pixels, side, left = np.zeros((64, 64, 3), np.uint8), 12 + number, 5 + 2 * number
    for colour, rows in (UPPER[number], slice(32 - side, 32)), (LOWER[number], slice(32, 32 + side)):
        if colour is not HIDDEN:
            pixels[rows, left : left + side] = COLOURS[colour]
    return pixels


def write_video(path, frames):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("png", 10, width=64, height=64, pix_fmt="rgb24")
        for pixels in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())
    return path


def test_each_sign_keeps_its_track_and_all_its_readings(detector, tmp_path):
    video = write_video(tmp_path / "drive: 1.AVI", map(frame, range(len(UPPER))))
    printed = cli("predict", video, *detector)
    heading, upper, lower = printed.split("\nSign ")
    assert "2 signs in 11 frames" in heading
    assert re.findall(r"^(\d+(?: to \d+)?) .*?(\w+) *$", upper, re.M) == [
        *(("1", "green"), ("2", "missed"), ("3 to 5", "green"), ("6", "red"), ("7 to 8", "missed")),
        *(("9", "green"), ("10 to 11", "red")),
    ]
    assert "last: red, settled from frame 10 at 21 px, with 3 changes of mind" in upper
    assert "majority: green, settled from frame 1 at 12 px, with 0 changes of mind" in upper
    assert "seen in 8 frames from 0.3 s to 1.0 s" in lower and "last: blue" in lower
    upper, lower = re.findall("Decision by .*", cli("predict", video, *detector, "--decision", "4-in-a-row"))
    assert upper.endswith("4-in-a-row: none.") and "blue, settled from frame 7" in lower


def write_h264(path, frames, times, prepare=lambda stream: None, **options):
    """Write frames of PyAV at these times in seconds."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", 10, options, width=frames[0].width, height=frames[0].height)
        stream.codec_context.time_base = Fraction(1, 10)
        prepare(stream)
        for picture, time in zip(frames, times, strict=True):
            picture.pts = round(10 * time)
            picture.time_base = Fraction(1, 10)
            file.mux(stream.encode(picture))
        file.mux(stream.encode())
    return path


def stills(count, number=0):
    return [av.VideoFrame.from_ndarray(frame(number), "rgb24") for _ in range(count)]


def times_of(path):
    video = Video(path)
    list(video.frames())
    return video.times


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "flv"])
def test_frames_keep_their_times_from_a_late_start(tmp_path, suffix, caplog):
    times = np.array([0, 0.1, 0.2, 0.3, 0.4, 1, 1.1, 2.5, 2.6, 2.7])
    assert times_of(write_h264(tmp_path / f"v.{suffix}", stills(10), 60 + times)) == pytest.approx(times, abs=1e-3)
    assert "cut short" not in caplog.text


@pytest.mark.parametrize(("suffix", "copies"), [("avi", 1), ("h264", 1), ("ts", 2)])
def test_time_runs_on_where_stamps_are_out_of_order_or_missing_or_start_again(tmp_path, suffix, copies):
    path = write_h264(tmp_path / f"v.{suffix}", stills(12), np.arange(12) / 10)
    path.write_bytes(copies * path.read_bytes())
    assert np.diff(times_of(path)) == pytest.approx([0.1] * (12 * copies - 1))


@pytest.mark.parametrize(
    ("shown", "hidden", "signs"),
    [
        ([0, 0.1, 0.2, 2, 2.1], [1], ["3 frames from 0.0 s to 0.2 s", "2 frames from 2.0 s to 2.1 s"]),
        ([0, 0.9], [*np.arange(1, 9) / 10, 20], ["2 frames from 0.0 s to 0.9 s"]),
        ([0, 2, 4, 6], [], ["4 frames from 0.0 s to 6.0 s"]),
    ],
    ids=["long in few frames", "short in many frames", "time lapse"],
)
def test_a_sign_may_go_unseen_for_a_second_however_many_frames_that_is(detector, tmp_path, shown, hidden, signs):
    times = sorted(shown + hidden)
    frames = [stills(1, 0 if time in shown else 1)[0] for time in times]
    printed = cli("predict", write_h264(tmp_path / "v.mp4", frames, times, bf="0"), *detector)
    assert re.findall("seen in (.*? s to .*? s)", printed) == signs


@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize(
    ("matrix", "of_red", "of_blue"),
    [("bt709", 0.2126, 0.0722), ("smpte170m", 0.299, 0.114), ("bt2020nc", 0.2627, 0.0593)],
)
def test_colours_follow_the_stated_matrix_and_range(tmp_path, matrix, of_red, of_blue, is_full):
    colour = np.array([200, 30, 40])
    red, _, blue = colour / 255
    luma = colour / 255 @ [of_red, 1 - of_red - of_blue, of_blue]
    chroma = np.array([(blue - luma) / (1 - of_blue), (red - luma) / (1 - of_red)]) / 2
    levels = [255 * luma, *(128 + 255 * chroma)] if is_full else [16 + 219 * luma, *(128 + 224 * chroma)]
    planes = np.repeat(np.round(levels).astype(np.uint8), [4096, 1024, 1024]).reshape(96, 64)
    stated = {"qp": "1", "x264-params": f"colormatrix={matrix}:fullrange={'on' if is_full else 'off'}"}
    path = write_h264(tmp_path / "v.mp4", [av.VideoFrame.from_ndarray(planes, "yuv420p")], [0], **stated)
    assert next(Video(path).frames()).getpixel((9, 9)) == pytest.approx(colour, abs=3)


def test_hdr_gets_a_warning(tmp_path, caplog):
    Video(write_h264(tmp_path / "v.mp4", stills(1), [0], **{"x264-params": "transfer=arib-std-b67"}))
    assert "is HDR (HLG)" in caplog.text


@pytest.mark.parametrize("down", [1, -1])
@pytest.mark.parametrize("across", [1, -1])
@pytest.mark.parametrize("swaps_axes", [False, True])
def test_each_display_matrix_moves_a_spot_where_it_says(tmp_path, across, down, swaps_axes):
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[4:8, 10:14] = 255
    spot = np.array([12 - 32, 6 - 16])  # from the centre
    turn = np.array([[0, across], [down, 0]] if swaps_axes else [[across, 0], [0, down]])
    matrix = np.diag([0, 0, 2**30])
    matrix[:2, :2] = 2**16 * turn
    frames = [av.VideoFrame.from_ndarray(pixels, "rgb24")]
    path = write_h264(
        tmp_path / "v.mp4", frames, [0], lambda stream: stream.set_display_matrix(matrix.flatten().tolist())
    )
    image = next(Video(path).frames())
    assert image.size == ((32, 64) if swaps_axes else (64, 32))
    rows, columns = np.nonzero(np.array(image)[..., 1] > 128)
    assert [columns.mean() + 0.5, rows.mean() + 0.5] == pytest.approx(spot @ turn + np.array(image.size) / 2)


def test_frames_over_the_limit_are_refused_before_they_are_decoded(tmp_path, monkeypatch):
    def write(name, side, prepare=lambda stream: None):
        frames = [av.VideoFrame.from_ndarray(np.zeros((side, side, 3), np.uint8), "rgb24")]
        return write_h264(tmp_path / name, frames, [0], prepare)

    monkeypatch.setattr("robustsign.data.photos.video.MAX_PIXELS", 10_000)
    with pytest.raises(ValueError, match=r"large.mp4 has frames of 128×128, over the limit"):
        Video(write("large.mp4", 128))
    with pytest.raises(ValueError, match="frames of 256×64"):
        Video(write("wide.mp4", 64, lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", Fraction(4))))
    growing = write_h264(tmp_path / "growing.h264", stills(60), np.arange(60) / 10)
    growing.write_bytes(growing.read_bytes() + write("large.h264", 128).read_bytes())
    with pytest.raises(ValueError, match="over the limit"):
        times_of(growing)


def test_a_photo_lists_its_boxes(detector, tmp_path):
    Image.fromarray(frame(4)).resize((128, 128), Image.Resampling.NEAREST).save(tmp_path / "two.png")
    Image.fromarray(frame(1)).save(tmp_path / "none.png")
    printed = cli("predict", tmp_path / "two.png", tmp_path / "none.png", *detector, "--detector-layout", "yolov8")
    rows = [line.split()[2:] for line in printed.splitlines()]
    assert sorted(rows[2:4]) == [["blue", "0.784", "26", "64", "58", "96"], ["green", "0.784", "26", "32", "58", "64"]]
    assert rows[4] == ["no", "sign", "found"]
    assert "needs a video" in cli("predict", tmp_path / "two.png", *detector, "--decision", "last", status=2)


def test_bad_videos_are_named(detector, tmp_path, monkeypatch):
    whole = write_video(tmp_path / "whole.avi", map(frame, range(len(UPPER))))
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video\n" * 100)
    for name, cause in ("empty", "is not a video"), ("text", "is not a video"), ("absent", "There is no video"):
        assert cause in cli("predict", tmp_path / f"{name}.mp4", *detector, status=2)
    (tmp_path / "cut.avi").write_bytes(whole.read_bytes()[:-1000])
    assert "cut short" in cli("predict", tmp_path / "cut.avi", *detector, status=(0, 2))
    classifier = save_onnx(ColourModel(), tmp_path / "colours.onnx", torch.zeros(1, 3, 8, 8))
    assert "Give a detector" in cli("predict", whole, "--model", classifier, status=2)
    monkeypatch.setattr("robustsign.core.extras.find_spec", lambda name: None)
    assert 'pip install ".[video]"' in cli("predict", whole, *detector, status=2)


def test_a_real_approach_ends_right_though_most_frames_are_wrong(real_data):
    video, model = real_data / "approach.mp4", real_data / "detectors/signs-43-v5.onnx"
    if not (video.exists() and model.exists()):
        pytest.skip(f"{real_data} lacks approach.mp4 or its detector")
    printed = cli("predict", video, "--model", model, "--classes", "gtsrb")
    assert "2 signs in 56 frames" in printed
    assert "last: speed_limit_60, settled from frame 51" in printed and "majority: speed_limit_50" in printed
