"""One file of evidence, and its check."""

import json
import shutil
import zipfile
from hashlib import sha256

import pytest
import torch

from tests.helpers import ColourModel, PrefersRed, class_folders, cli, requirements, save_onnx
from tests.tiny_detectors import Squares, save_detector, save_frames


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evidence")
    class_folders(folder / "data", each=5)
    model = save_onnx(PrefersRed(), folder / "m.onnx", torch.zeros(1, 3, 16, 16))
    lines = {"id": "A", "condition": "clean", "at_least": 0.5}, {"id": "B", "condition": "pgd_linf", "at_least": 0.9}
    flags = "--only", "fog,pgd_linf,haze", "--eps", 0.3, "--require", requirements(folder, *lines)
    cli("attack", "--model", model, "--data", folder / "data", *flags, "--run", folder / "run", status=1)
    cli("report", folder / "run", "--bundle", folder / "e.zip", status=1)
    return folder


def edited(folder, tmp_path, edit, mends_manifest=False):
    with zipfile.ZipFile(folder / "e.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    before = dict(files)
    edit(files)
    assert files != before
    if mends_manifest:
        manifest = json.loads(files["manifest.json"])
        manifest["files"] = {name: sha256(one).hexdigest() for name, one in files.items() if name != "manifest.json"}
        files["manifest.json"] = json.dumps(manifest).encode()
    with zipfile.ZipFile(tmp_path / "e.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return tmp_path / "e.zip"


def replacing(name, old, new):
    return lambda files: files.update({name: files[name].replace(old, new, 1)})


def swap_pictures(files):
    first, *_, last = (name for name in files if name.startswith("examples/"))
    files[first] = files[last]


def test_a_bundle_checks_alone_and_with_the_model(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = cli("replay", folder / "e.zip")
    assert "the verdict is FAIL" in printed and "no signature" in printed
    assert "outcomes again" in cli("replay", folder / "e.zip", "--model", folder / "m.onnx", "--data", folder / "data")
    assert not any(tmp_path.iterdir())
    assert {"requirements.toml", "report.html", "junit.xml"} < set(zipfile.ZipFile(folder / "e.zip").namelist())
    digest = sha256((folder / "e.zip").read_bytes()).hexdigest()
    assert digest in printed and digest in cli("report", folder / "run", "--bundle", folder / "e.zip", status=1)


@pytest.mark.parametrize("mends_manifest", [False, True])
@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (replacing("outcomes.csv", b",False,", b",True,"), "the outcomes give"),
        (replacing("results.json", b'"correct": 15', b'"correct": 14'), "correct is stated as 14"),
        (replacing("results.csv", b",15,15,", b",15,14,"), "results.csv"),
        (replacing("manifest.json", b'"outcome": "fail"', b'"outcome": "pass"'), "Requirement B is stated as pass"),
        (replacing("report.md", b"Fail", b"Pass"), "report.md"),
        (replacing("report.html", b"verdict fail", b"verdict pass"), "report.html shows other verdicts"),
        (replacing("junit.xml", b"<failure", b"<system-out"), "junit.xml shows other verdicts"),
        (replacing("results.json", b'"figures"', b'"fig"'), "cannot be read"),
        (swap_pictures, "pictures are not those"),
        (lambda files: files.pop("outcomes.csv"), "cannot be read"),
        (lambda files: files.update({"../escape.py": b"x"}), "no part of a bundle"),
    ],
)
def test_an_edit_fails_the_check(folder, tmp_path, edit, said, mends_manifest):
    assert said in cli("replay", edited(folder, tmp_path, edit, mends_manifest), status=4)


def test_a_forgery_that_agrees_with_itself_falls_to_the_model(folder, tmp_path):
    """These are another model's results, under the hash of one that is worse."""
    run = shutil.copytree(folder / "run", tmp_path / "run")

    class Worse(ColourModel):
        def forward(self, images):
            return -super().forward(images)

    worse = save_onnx(Worse(), tmp_path / "m.onnx", torch.zeros(1, 3, 16, 16))
    again = "--model", worse, "--data", folder / "data"
    assert "not the model" in cli("replay", folder / "e.zip", *again, status=2)
    hashes = [sha256(path.read_bytes()).hexdigest() for path in (folder / "m.onnx", worse)]
    (run / "results.json").write_text((run / "results.json").read_text().replace(*hashes))
    cli("report", run, "--bundle", tmp_path / "e.zip", status=1)
    cli("replay", tmp_path / "e.zip")
    assert "is listed as a pass under clean, and fails now" in cli("replay", tmp_path / "e.zip", *again, status=4)


def test_no_code_that_a_bundle_names_is_run(folder, tmp_path):
    (tmp_path / "mark.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\ndef f(x): return x")
    run = shutil.copytree(folder / "run", tmp_path / "run")
    content = json.loads((run / "results.json").read_text())
    code = f"{tmp_path}/mark.py:f"
    content["settings"]["attack"] |= {"threat": [code], "surrogate": code}
    content["models"]["m"]["preprocessing"]["classifier"] = code
    (run / "results.json").write_text(json.dumps(content))
    cli("report", run, "--bundle", tmp_path / "e.zip", status=1)
    cli("replay", tmp_path / "e.zip", "--model", folder / "m.onnx", "--data", folder / "data", "--trust")
    assert not (tmp_path / "ran").exists()


def test_what_is_no_bundle_or_too_large_is_refused(folder, tmp_path, monkeypatch):
    (tmp_path / "mine.zip").write_text("notes")
    assert "no zip file" in cli("replay", tmp_path / "mine.zip", status=2)
    assert "is no bundle" in cli("report", folder / "run", "--bundle", tmp_path / "mine.zip", status=2)
    monkeypatch.setattr("robustsign.report.bundle._MOST_BYTES", 1000)
    assert "limits" in cli("replay", folder / "e.zip", status=2)


def test_a_detector_s_bundle(tmp_path):
    data = save_frames(tmp_path / "data", [[(0, 0, 130, 0), (2, 1, 90, 1)], [(1, 1, 60, 1)], [(3, 1, 130, None)]])
    tested = "--model", save_detector(tmp_path / "d.onnx", Squares()), "--data", data
    cli("attack", *tested, "--only", "fog,sticker", "--run", tmp_path / "run")
    cli("report", tmp_path / "run", "--bundle", tmp_path / "e.zip")
    assert "outcomes again, and showed the model" in cli("replay", tmp_path / "e.zip", *tested)
