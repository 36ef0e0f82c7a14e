import csv
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from torch import nn

import robustsign
from robustsign.report import charts
from robustsign.report.wording import percent, span
from tests.helpers import ColourModel, cli, colour_pixels, random_pixels, save_photo, small_cnn

HOSTILE = ["<img src=x onerror=alert(1)>", "=1+1|[a](b)*c*", "&lt;$x^$`{{7}}`"]


@pytest.fixture(scope="module")
def hostile_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    for label, name in enumerate(HOSTILE):
        save_photo(folder / "data" / name / "=cmd<b>.png", label)
    (folder / "r.toml").write_text(
        f"[[requirement]]\nname = '<script>]]>'\ncondition = 'fog'\nclass = '{HOSTILE[0]}'\nat_least = 0.9"
    )
    models = {"=<script>alert(1)</script>": ColourModel()}
    options = {
        "classes": HOSTILE,
        "only": "fog,linf_worst,sticker",
        "eps": 0.5,
        "sticker_size": 12,
        "require": folder / "r.toml",
    }
    robustsign.evaluate(models, folder / "data", **options).save(folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def run_with_43_classes(tmp_path_factory):
    folder, labels = tmp_path_factory.mktemp("many"), np.arange(86) % 43
    names = robustsign.data.gtsrb.CLASS_NAMES
    np.savez(folder / "d.npz", images=random_pixels(86), labels=labels, class_names=names)
    robustsign.evaluate(small_cnn(43), folder / "d.npz", "audit", effort=0.02).save(folder)
    return folder


def test_names_stay_text_in_markdown_xml_and_csv(hostile_run):
    tokens = MarkdownIt("commonmark").enable("table").parse((hostile_run / "report.md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} <= {"text", "strong_open", "strong_close", "softbreak"}
    assert all(any(name in child.content for child in inline) for name in HOSTILE)
    case = ElementTree.parse(hostile_run / "junit.xml").find(".//testcase")
    assert (case.get("name"), case.get("classname")) == ("<script>]]>", "=<script>alert(1)</script>")
    for name in ("results.csv", "outcomes.csv"):
        cells = [cell for row in csv.reader((hostile_run / name).read_text().splitlines()) for cell in row]
        assert "'=<script>alert(1)</script>" in cells and not any(cell.startswith("=") for cell in cells)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("no Chromium is on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.mark.parametrize("width", [360, 1280])
@pytest.mark.parametrize("source", ["finished_run", "run_with_43_classes", "hostile_run"])
def test_the_page_is_self_contained_and_fits(browser, request, source, width):
    address, events = (request.getfixturevalue(source) / "report.html").as_uri(), []
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    for kind in ("pageerror", "console", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.on("request", lambda sent: sent.url == address or sent.url.startswith("data:") or events.append(sent.url))
    page.goto(address)
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert events == [] and page.locator("script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("document.images.length > 3 && [...document.images].every(image => image.naturalWidth > 0)")
    if width == 1280:
        assert page.evaluate(
            "[...document.querySelectorAll('.scroll')].every(box => box.scrollWidth <= box.clientWidth)"
        )
    if source == "hostile_run":
        assert all(name in page.inner_text("body") for name in HOSTILE)
    page.close()


def test_the_report_is_rebuilt_without_models_or_data(run):
    expected = [(run / name).read_bytes() for name in ("report.html", "report.md")]
    for name in ("models", "encoders", "dataset"):
        shutil.rmtree(run / name)
    for name in ("report.html", "report.md", "outcomes.sqlite"):
        (run / name).unlink()
    cli("report", run)
    assert [(run / name).read_bytes() for name in ("report.html", "report.md")] == expected


def test_the_report_states_its_table_size_and_unknown_groups(run_with_43_classes):
    report = (run_with_43_classes / "report.html").read_text()
    assert all(
        text in report
        for text in ("<code>cifar</code>", "12×12", "Groups are unknown", "too few images", "Mean corruption error")
    )
    assert report.count("data:image/svg+xml") == 17 and "reported" not in report


def test_failing_pictures_cost_no_results(tmp_path, monkeypatch):
    monkeypatch.setattr(charts, "curves", None)
    monkeypatch.setattr("robustsign.evaluation.evidence.png", None)
    robustsign.evaluate(ColourModel(), (colour_pixels([0, 1]), [0, 1]), "audit", only="fog").save(tmp_path)
    assert "could not be made" in (tmp_path / "report.html").read_text()
    assert len((tmp_path / "results.csv").read_text().splitlines()) == 1 + 1 + 5 + 1


def test_saving_into_a_folder_with_files_of_the_same_names_keeps_them(tmp_path):
    (tmp_path / "report.md").write_text("mine")
    robustsign.evaluate(ColourModel(), (colour_pixels([0, 1]), [0, 1]), only="clean").save(tmp_path)
    assert next(tmp_path.glob("superseded/*/report.md")).read_text() == "mine"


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
            for line in cli("report", tmp_path / first, tmp_path / second).splitlines()[2:-1]
        }
        assert rows["fog"].endswith(change) and rows["clean"].endswith("no clear change")
        assert "Changes since" in (tmp_path / second / "report.html").read_text()
    for other_data, other, cause in (
        (data, {"seed": 1}, "another seed"),
        (data, {"severity_table": "imagenet"}, "another severity table"),
        (data, {"limit": 9}, "different images"),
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
