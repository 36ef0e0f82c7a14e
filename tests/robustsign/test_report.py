"""What the report says, read from its files. test_report_page.py works with it in a browser."""

import html
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import robustsign
from robustsign.report import charts
from robustsign.report.wording import bounded, percent, span
from robustsign.report.writing import write_report
from tests.helpers import (
    ColourModel,
    cli,
    colour_pixels,
    figures,
    random_pixels,
    replayed,
    requirements,
    save_onnx,
    small_cnn,
)

NAMES = ["stop", "go", "turn"]


def markup(run, start="<body", end="</body>"):
    """A part of the page, without its scripts and pictures."""
    page = re.sub(r"<script.*?</script>|<img .*?>|<wbr>", "", (run / "report.html").read_text(), flags=re.DOTALL)
    return page[page.index(start) :].partition(end)[0]


def words(part):
    return " ".join(html.unescape(re.sub("<.*?>", " ", part)).split())


def rows_after(run, heading):
    """The rows of the first table after this heading, as lists of their cells' markup."""
    body = markup(run, heading, "</tbody>").partition("<tbody>")[2]
    return [re.findall(r"<t[hd].*?</t[hd]>", row, re.DOTALL) for row in body.split("</tr>")[:-1]]


def examples(run):
    return pd.DataFrame(json.loads((run / "results.json").read_text())["examples"])


class Timid(nn.Module):
    """Reads the colour, but says "turn" wherever that is weak, as it is in fog."""

    def forward(self, images):
        means = images.mean((2, 3))
        return 10 * (means - means.mean(1, keepdim=True)) + torch.tensor([0, 0, 3.5])


def mistaken(labels, rows, answer=None):
    """Images of these labels, of which `rows` have another class's colour."""
    colours = labels.copy()
    colours[rows] = labels[rows] + 1 if answer is None else answer
    return colour_pixels(colours), labels


def test_every_failure_behind_a_failed_requirement_is_saved_and_replays(tmp_path):
    pixels, labels = mistaken(np.arange(210) % 3, [0, 3])
    np.savez(tmp_path / "d.npz", images=pixels, labels=labels, class_names=NAMES)
    (tmp_path / "m.py").write_text("from tests.robustsign.test_report import Timid\nmodel = lambda: Timid()")
    fog = {"condition": "fog", "class": "stop", "at_least": 0.95}
    aimed = {"condition": "sticker", "class": "go", "read_as": "stop", "at_most": 0.1}
    flags = "--only", "fog,sticker", "--sticker-size", 12, "--sticker-fill", "red,blue", "--run", tmp_path / "run"
    flags += "--require", requirements(tmp_path, fog, fog | {"severity": 4}, aimed), "--data", tmp_path / "d.npz"
    cli("attack", "--model", f"{tmp_path}/m.py:model", *flags, status=1)
    outcomes, saved = pd.read_csv(tmp_path / "run/outcomes.csv"), examples(tmp_path / "run")
    for condition, severity, label, answers in (("fog", 5, 0, (1, 2)), ("fog", 4, 0, (1, 2)), ("sticker", 12, 1, (0,))):
        query = f"condition == '{condition}' and severity == {severity} and label == {label} and predicted in {answers}"
        failing = set(outcomes.query(query).image)
        assert len(failing) > 20 and failing <= set(saved.query(query).image)
    assert replayed(tmp_path / "run", "--trust") == len(saved) == len(saved.drop_duplicates(["file", "condition"]))


def test_failures_under_every_threat_are_kept_from_the_threat_that_caused_them(tmp_path):
    labels, require = np.arange(90) % 3, requirements(tmp_path, condition="every_threat", at_least=0.9)
    results = robustsign.evaluate(Timid(), (colour_pixels(labels), labels), "audit", only="fog", require=require)
    (verdict,) = results.verdicts()
    assert len(verdict.failures) == 60 and set(verdict.failures) <= {e["image"] for e in results.evidence.examples}


def test_a_requirement_that_fails_later_still_names_its_files(tmp_path):
    labels = np.arange(210) % 3
    robustsign.evaluate(Timid(), (colour_pixels(labels), labels), only="fog").save(tmp_path)
    cli("report", tmp_path, "--require", requirements(tmp_path, condition="fog", at_least=0.9), status=1)
    failing = pd.read_csv(tmp_path / "outcomes.csv").query("condition == 'fog' and label != predicted").file
    assert len(failing) > 2 * len(examples(tmp_path)) and all(file in words(markup(tmp_path)) for file in failing)


def test_the_gallery_has_each_photo_once_and_every_class_has_saved_failures(tmp_path):
    labels = np.arange(120) % 30
    robustsign.evaluate(small_cnn(30), (random_pixels(120), labels), only="fog,snow,contrast").save(tmp_path)
    failing = pd.read_csv(tmp_path / "outcomes.csv").query("label != predicted")
    assert set(examples(tmp_path).groupby(["condition", "label"]).groups) == set(
        failing.groupby(["condition", "label"]).groups
    )
    cards = re.findall(r"<b>(\d+)</b> read as .*?<br>(.*?)<br><code>(.*?)</code>", markup(tmp_path))
    assert [len(set(column)) for column in zip(*cards, strict=True)] == [24, 4, 24]


def test_classes_come_worst_first_with_their_ties_and_small_samples_look_small(tmp_path):
    labels = np.array([0] * 40 + [1] * 40 + [2])
    data = mistaken(labels, [*range(4), *range(40, 60), 80], answer=np.array([1] * 4 + [0] * 21))
    robustsign.evaluate(ColourModel(), data, only="pixelate,motion_blur").save(tmp_path)
    rows = rows_after(tmp_path, "Class</th>")
    assert [words(row[0]) for row in rows] == ["1", "0", "2"]
    assert ["small" in row[1].partition(">")[0] for row in rows] == [False, False, True]
    assert words(rows[0][1]).startswith("50.0% 20 of 40") and "Motion blur; Low resolution" in rows[0][-1]


def test_confusions_are_compared_by_rate_whatever_the_sample_sizes(tmp_path):
    data = mistaken(np.arange(600) % 3, np.arange(0, 150, 3), answer=2)  # 50 of the 200 of class 0
    (tmp_path / "c.toml").write_text("attack.corruption_images = 60")
    robustsign.evaluate(Timid(), data, only="fog", config=tmp_path / "c.toml").save(tmp_path)
    rows = [list(map(words, row)) for row in rows_after(tmp_path, "Most often under")]
    assert ["0", "2", "25.0% 50 of 200", "100% 20 of 20", "Fog"] in rows


def test_an_unreliable_attack_is_marked_where_a_model_may_withhold_answers(run):
    content = json.loads((run / "results.json").read_text())
    for figure in content["figures"]:
        if (figure["model"], figure["condition"]) == ("filter-vae+spn", "linf_worst"):
            figure["checks"][0] |= {"passed": False, "reason": "it had no gradient"}
    for point in content["rejection"]:
        point["error"] = 0.0
    (run / "results.json").write_text(json.dumps(content))
    cli("report", run)
    (row,) = (row for row in rows_after(run, "filter-vae+spn may say") if "strongest attack" in row[0])
    assert all("unreliable" in words(cell) and "h0" not in cell and "≥" not in cell for cell in row[1:])


class Unsteady(ColourModel):
    def forward(self, images):
        return super().forward(images) + 0.01 * torch.rand(len(images), 3)


class Shifted(ColourModel):
    """Misreads the images that have a white corner pixel, or those that have none."""

    def __init__(self, errs_on_marked):
        super().__init__()
        self.errs_on_marked = errs_on_marked

    def forward(self, images):
        errs = (images[:, :, 0, 0].amin(1, keepdim=True) > 0.9) == self.errs_on_marked
        return torch.where(errs, super().forward(images).roll(1, 1), super().forward(images))


@pytest.mark.parametrize(("second", "is_named"), [(Shifted(True), False), (Timid(), False), (Shifted(False), True)])
def test_the_best_model_is_named_only_for_a_clear_lead_over_all_others(tmp_path, second, is_named):
    pixels = colour_pixels(labels := np.arange(60) % 3)
    pixels[:2, 0, 0] = 255
    models = {"first": ColourModel(), "second": second, "last": Shifted(False)}
    robustsign.evaluate(models, (pixels, labels), only="clean").save(tmp_path)
    for text in (words(markup(tmp_path)), (tmp_path / "report.md").read_text()):
        assert ("best is first" in text) == ("best is" in text) == is_named


def test_no_model_is_the_best_beside_a_higher_figure_that_is_unreliable(tmp_path):
    labels = np.arange(30) % 3
    models = {"random": Unsteady(), "timid": Timid(), "wrong": Shifted(False)}
    robustsign.evaluate(models, (colour_pixels(labels), labels), only="sticker", limit=30, sticker_size=6).save(
        tmp_path
    )
    assert figures(tmp_path).status.sticker.tolist() == ["unreliable", "ok", "ok"]
    assert "best is" not in words(markup(tmp_path))


def test_the_top_says_what_limits_trust_and_all_is_in_a_reviewers_words(tmp_path):
    labels, require = np.arange(30) % 3, requirements(tmp_path, condition="pgd_linf", at_least=0.5)
    options = {"only": "motion_blur,linf_worst,sticker", "limit": 12, "sticker_size": 16, "require": require}
    robustsign.evaluate(ColourModel(), (colour_pixels(labels), labels), **options).save(tmp_path)
    top, body = words(markup(tmp_path, end="<nav")), words(markup(tmp_path, end="Provenance</h2>"))
    assert "does not say which images show one and the same sign" in top and "Small samples" in top
    assert not re.findall(r"\w+_\w+|≤ 0(?:\.0)?%|≤ 100%|[Ss]everity \d(?! of \d)", body)
    assert "100% not broken" in body and "linf_images" not in markup(tmp_path)
    assert max(len(line) for line in (tmp_path / "report.md").read_text().splitlines() if "|" in line) < 120


def test_a_weak_attack_leaves_the_main_table_only_beside_a_sound_stronger_one(tmp_path):
    labels = np.arange(12) % 3
    for name, model, shown in (("sound", ColourModel(), False), ("random", Unsteady(), True)):
        options = {"only": "pgd_linf,linf_worst", "effort": 0.05, "pgd_steps": 2}
        robustsign.evaluate(model, (colour_pixels(labels), labels), **options).save(tmp_path / name)
        main = markup(tmp_path / name, "Accuracy under each threat</h2>", "</table>")
        assert ("basic attack" in main) == shown and "basic attack" in markup(tmp_path / name)


def test_the_weakest_slice_is_on_the_first_screen(tmp_path):
    pixels, labels = mistaken(np.arange(120) % 3, np.arange(30))
    pixels[:30] //= 4
    robustsign.evaluate(ColourModel(), (pixels, labels), only="clean").save(tmp_path)
    assert re.search(r"brightness < \d+ of 255 0% 0 of 30", words(markup(tmp_path, end="<nav")))


def test_after_verify_the_first_screen_has_the_threats_that_ran_on_some_classes(tmp_path):
    labels, require = np.arange(90) % 3, requirements(tmp_path, {"condition": "fog", "class": "stop", "at_least": 0.9})
    robustsign.verify(Timid(), (colour_pixels(labels), labels), require, classes=NAMES).save(tmp_path)
    assert "Worst threats Fog 0% 0 of 30; severity 5 of 5, only stop" in words(markup(tmp_path))


def test_a_users_threat_appears_like_any_other(tmp_path):
    def dusk(images):
        """A {dark} <b>road</b>."""
        return images * 0.2

    labels = np.arange(30) % 3
    robustsign.evaluate(Timid(), (colour_pixels(labels), labels), only="clean", threat=dusk).save(tmp_path)
    assert "Worst threats dusk 33.3% 10 of 30" in words(markup(tmp_path))
    assert "A {dark} <b>road</b>." in words(markup(tmp_path))


def test_models_that_were_not_shown_to_have_converged_are_named(run):
    content = json.loads((run / "results.json").read_text())
    for name, facts in content["models"].items():
        facts["training"]["converged"] = name != "fsr"
    (run / "results.json").write_text(json.dumps(content))
    cli("report", run)
    assert "reach. fsr was not shown to have converged" in words(markup(run, end="<nav"))


def test_the_page_stays_under_10_mb_with_12630_images_and_48_conditions_whose_pictures_are_all_saved(tmp_path):
    labels, require = np.arange(30) % 10, requirements(tmp_path, condition="fog", at_least=0.99)
    small = robustsign.evaluate(small_cnn(10, 32), (random_pixels(30, 32), labels), "corruptions", require=require)
    small.figures += [
        replace(one, threat=replace(one.threat, name=f"{one.condition}{copy}", title=f"{one.threat.title} {copy}"))
        for copy in (2, 3)
        for one in small.figures
    ]
    small.threats |= {one.condition: one.threat for one in small.figures}
    starts = range(0, 12_630, 30)
    small.figures = [
        replace(
            figure,
            images=np.concatenate([figure.images + start for start in starts]),
            correct=np.tile(figure.correct, len(starts)),
            predicted=np.tile(figure.predicted, len(starts)),
            legible=np.tile(figure.legible, len(starts)),
        )
        for figure in small.figures
    ]
    small.images = pd.concat([small.images] * len(starts), ignore_index=True).assign(group=range(12_630))
    small.properties = pd.concat([small.properties] * len(starts), ignore_index=True)
    fogged = [example for example in small.evidence.examples if example["condition"] == "fog"]
    for start, example in ((start, example) for start in starts[1:] for example in fogged):
        paths = {key: f"{start}/{example[key]}" for key in ("file", "clean")}
        small.pictures |= {path: small.pictures[example[key]] for key, path in paths.items()}
        small.evidence.examples.append(example | paths | {"image": example["image"] + start})
    write_report(small, tmp_path)
    assert sum(map(len, small.pictures.values())) > 40e6 > 10e6 > (tmp_path / "report.html").stat().st_size


def test_large_pictures_are_compressed_for_the_page(tmp_path):
    labels = np.arange(6) % 3
    results = robustsign.evaluate(Timid(), (colour_pixels(labels, (256, 256)), labels), only="fog")
    results.save(tmp_path)
    embedded = set(re.findall(r'data:image/webp;base64,([^"]+)', (tmp_path / "report.html").read_text()))
    assert len(embedded) >= 8 and sum(map(len, embedded)) < sum(map(len, results.pictures.values())) / 4


def test_the_report_is_rebuilt_without_models_or_data(run):
    expected = [(run / name).read_bytes() for name in ("report.html", "report.md")]
    for name in ("models", "encoders", "dataset"):
        shutil.rmtree(run / name)
    for name in ("report.html", "report.md", "outcomes.sqlite"):
        (run / name).unlink()
    cli("report", run)
    assert [(run / name).read_bytes() for name in ("report.html", "report.md")] == expected


def test_failing_pictures_cost_no_results(tmp_path, monkeypatch):
    monkeypatch.setattr(charts, "curves", lambda *_: 1 / 0)
    monkeypatch.setattr("robustsign.evaluation.evidence.album.png", None)
    robustsign.evaluate(ColourModel(), (colour_pixels([0, 1]), [0, 1]), "audit", only="fog").save(tmp_path)
    assert "could not be made" in (tmp_path / "report.html").read_text()
    assert len((tmp_path / "results.csv").read_text().splitlines()) == 1 + 1 + 5 + 1


def test_saving_into_a_folder_with_files_of_the_same_names_keeps_them(tmp_path):
    (tmp_path / "report.md").write_text("mine")
    with pytest.raises(ValueError, match="not written by robustsign"):
        robustsign.evaluate(ColourModel(), (colour_pixels([0, 1]), [0, 1]), only="clean").save(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_two_runs_are_compared_or_refused(tmp_path):
    labels = np.arange(60) % 3
    data, brittle = (colour_pixels(labels), labels), nn.Sequential(ColourModel(), nn.Hardtanh(-9, 9.2))
    brittle.insert(1, nn.Threshold(7, 0))  # sees nothing once fog has dimmed the colour
    options = {"only": "fog,jpeg_compression"}
    robustsign.evaluate(ColourModel(), data, **options).save(tmp_path / "old")
    robustsign.evaluate(brittle, data, **options).save(tmp_path / "new")
    for first, second, change in (("old", "new", "worse"), ("new", "old", "better")):
        rows = {
            line.split()[1]: line.strip()
            for line in cli("report", tmp_path / first, tmp_path / second).splitlines()[2:5]
        }
        assert rows["fog"].endswith(change) and rows["clean"].endswith("no clear change")
        assert "Changes since" in (tmp_path / second / "report.html").read_text()
    for other_data, other, cause in (
        (data, {"seed": 1}, "another seed"),
        (data, {"severity_table": "imagenet"}, "another severity table"),
        (data, {"first": 9}, "different images"),
        ((data[0][::-1], labels), {}, "different data"),
    ):
        robustsign.evaluate(ColourModel(), other_data, **options, **other).save(tmp_path / "other")
        assert cause in cli("report", tmp_path / "old", tmp_path / "other", status=2)


def test_rounding_never_flatters():
    assert (percent(0.9999), percent(1), percent(0.0001), span((0.94999, 0.95001))) == (
        "99.9%",
        "100%",
        "0.1%",
        "94.9–95.1",
    )
    assert [bounded(0.0625, bound) for bound in ("upper", "lower")] == ["≤ 6.3%", "≥ 6.2%"]


def test_what_only_a_requirement_asked_for_is_in_every_table(tmp_path):
    labels = np.arange(90) % 3
    lines = (
        {"condition": "fog", "class": "stop", "at_least": 0.9},
        {"condition": "sticker", "class": "go", "read_as": "stop", "at_most": 0.1},
    )
    options = {"classes": NAMES, "sticker_size": 12, "sticker_fill": "red"}
    robustsign.verify(Timid(), (colour_pixels(labels), labels), requirements(tmp_path, *lines), **options).save(
        tmp_path
    )
    for section in ("summary", "accuracy", "classes", "confusions"):
        text = words(markup(tmp_path, f'id="{section}"', "</section>"))
        assert "Fog" in text and "Crafted sticker" in text, section
    page = (tmp_path / "report.html").read_text()
    data = json.loads(page.partition('id="failure-data">')[2].partition("</script>")[0])
    (everything,) = (one for one in data["lists"] if one["title"] == "All threats")
    assert sum(len(data["figures"][number]["steps"]) for number, _ in everything["parts"]) == 60


def test_a_comparison_names_both_sides_and_what_got_worse(tmp_path):
    labels = np.arange(90) % 3
    for name, options in (("old", {}), ("new", {"bgr": True})):
        model = save_onnx(ColourModel(), tmp_path / f"{name}.onnx", torch.zeros(1, 3, 16, 16))
        robustsign.evaluate(model, (colour_pixels(labels), labels), only="clean", classes=NAMES, **options).save(
            tmp_path / name
        )
    printed = cli("report", tmp_path / "old", tmp_path / "new")
    section = words(markup(tmp_path / "new", 'id="changes"', '<details class="method"'))
    for text in (printed, section):
        assert all(part in text for part in ("old.onnx", "new.onnx", "bgr", "stop", "from 30 to 0 of 30"))
        assert not re.search(r"Holm|\bp = ", text)
    assert " go " not in section


def test_statistics_stay_in_the_folded_method_and_idle_settings_are_not_listed(finished_run):
    page = re.sub(r'<details class="method">.*?</details>', "", markup(finished_run), flags=re.DOTALL)
    assert not re.search(r"Holm|\bp = |whole interval|grey levels|left standing|✓ Sound|Flicker", words(page))
    assert "Holm" in markup(finished_run)
    assert not re.search(
        r"curves|range_|phantom_seconds|queries|sticker_cm", words(markup(finished_run, "<th>Settings", "</tr>"))
    )
