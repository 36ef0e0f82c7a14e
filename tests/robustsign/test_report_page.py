"""report.html in a real browser, as a reviewer works with it."""

import csv
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import robustsign
from robustsign.data import gtsrb
from tests import drives
from tests.helpers import ColourModel, class_folders, cli, random_pixels, requirements, save_photo, small_cnn
from tests.robustsign.test_report import NAMES, Timid
from tests.tiny_detectors import NAMES as SQUARES
from tests.tiny_detectors import Squares, save_detector

HOSTILE = ["<img src=x onerror=alert(1)>", "=1+1|[a](b)*c*", "&lt;$x^$`{{7}}`"]
DESKTOP, PHONE = 1280, 390
STOP_IN_FOG = {"name": "Stop signs in fog", "condition": "fog", "class": "stop", "at_least": 0.9}


def saved(folder, models, data, *entries, **options):
    robustsign.evaluate(models, data, require=requirements(folder, *entries), **options).save(folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("photos"), NAMES, each=40)


@pytest.fixture(scope="module")
def passed(photos, tmp_path_factory):
    return saved(tmp_path_factory.mktemp("passed"), ColourModel(), photos, STOP_IN_FOG, only="fog,snow", classes=NAMES)


@pytest.fixture(scope="module")
def several_models(photos, tmp_path_factory):
    models = {"sure": ColourModel(), "timid": Timid()}
    return saved(tmp_path_factory.mktemp("several"), models, photos, STOP_IN_FOG, only="fog,snow", classes=NAMES)


@pytest.fixture(scope="module")
def comparison(passed, photos, tmp_path_factory):
    """Its one requirement passes, and the gate does not."""
    clean = {"condition": "clean", "at_least": 0.9}
    run = saved(tmp_path_factory.mktemp("comparison"), Timid(), photos, clean, only="fog,snow", classes=NAMES)
    cli("report", passed, run, "--fail-if-worse", status=1)
    return run


@pytest.fixture(scope="module")
def curves(tmp_path_factory):
    folder, labels = tmp_path_factory.mktemp("curves"), np.arange(86) % 43
    np.savez(folder / "d.npz", images=random_pixels(86), labels=labels, class_names=gtsrb.CLASS_NAMES)
    noise = {"condition": "linf_worst", "at_least": 0.9}
    return saved(folder, small_cnn(43), folder / "d.npz", noise, suite="audit", effort=0.02)


@pytest.fixture(scope="module")
def streets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streets")
    (folder / "c.toml").write_text("render.size = 32")
    scenes = "--train-scenes", 0, "--val-scenes", 0, "--test-scenes", 3
    cli("render", "--scene", "street", "--run", folder / "data", "--workers", 1, "--config", folder / "c.toml", *scenes)
    data, sticker = robustsign.load_dataset(folder / "data"), {"condition": "sticker_3d", "at_least": 0.9}
    options = {"only": "sticker_3d", "image_size": 12, "effort": 0.03, "classes": data.class_names}
    return saved(folder, small_cnn(len(data.class_names)), data, sticker, **options)


@pytest.fixture(scope="module")
def certificates(photos, tmp_path_factory):
    entries = {"condition": "sticker", "at_least": 0.6}, STOP_IN_FOG
    options = {"only": "fog,sticker_certified", "sticker_size": 1, "limit": 12, "classes": NAMES}
    return saved(tmp_path_factory.mktemp("certificates"), Timid(), photos, *entries, **options)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    for label, name in enumerate(HOSTILE):
        save_photo(folder / "data" / name / "=cmd<b><!--<script>.png", label)
    entry = {"name": "</script>]]>", "condition": "linf_worst", "class": HOSTILE[0], "at_least": 0.99}
    options = {"classes": HOSTILE, "only": "fog,linf_worst,sticker", "eps": 0.5, "sticker_size": 12}
    return saved(folder, {"=<script>alert(1)</script>": ColourModel()}, folder / "data", entry, **options)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("no Chromium is on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="module")
def tab(browser):
    """One page for all tests, and a list of all that it should never do."""
    page, events = browser.new_page(offline=True), []
    for kind in ("pageerror", "console", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.on("request", lambda sent: sent.is_navigation_request() or sent.url.startswith("data:") or events.append(sent))
    return page, events


@pytest.fixture
def opened(tab):
    page, events = tab

    def open_report(run, width=DESKTOP):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((run / "report.html").as_uri())
        return page

    events.clear()
    yield open_report
    assert events == []


def failing_files(run, query):
    outcomes = pd.read_csv(run / "outcomes.csv", keep_default_na=False)
    return {file.removeprefix("'") for file in outcomes.query(f"label != predicted and {query}").file}


def listed_files(page):
    while page.get_by_role("button", name="Show more").is_visible():
        page.get_by_role("button", name="Show more").click()
    return set(page.locator("dialog :is(figcaption, li) > code:first-of-type").all_text_contents())


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
@pytest.mark.parametrize(
    ("source", "section", "query"),
    [
        ("several_models", "differences", "model == 'timid' and condition == 'fog' and file.str.contains('stop')"),
        ("curves", "curves", "condition == 'linf_worst'"),
        ("streets", "envelope", "condition == 'sticker_3d'"),
        ("certificates", "protection", "condition == 'fog' and file.str.contains('stop')"),
        ("hostile", "sticker_maps", "condition == 'linf_worst' and file.str.contains('img')"),
    ],
)
def test_a_failed_verdict_leads_to_its_images_and_their_file_names(opened, request, source, section, query, width):
    page = opened(run := request.getfixturevalue(source), width)
    assert "Fail" in page.inner_text(".verdict") and page.locator(f"#{section}").is_visible()
    verdict = page.locator("article.fail").first
    reason = verdict.get_by_text("Even allowing for chance").bounding_box()
    assert reason["x"] + reason["width"] <= width
    verdict.get_by_role("link", name="failing image").click()
    picture, name = (page.locator(f"dialog .card {part}").first.bounding_box() for part in ("img", "code"))
    assert picture["width"] >= 150 and name["y"] + name["height"] < 800 and name["x"] + name["width"] <= width
    assert listed_files(page) == failing_files(run, query) and page.locator("dialog li").count() == 0


@pytest.mark.parametrize(
    "source", ["finished_run", "passed", "several_models", "comparison", "curves", "streets", "certificates", "hostile"]
)
def test_the_page_is_self_contained_and_fits_a_desktop_a_phone_and_a4(opened, request, source):
    page = opened(request.getfixturevalue(source))
    for width, height in ((PHONE, 720), (DESKTOP, 800)):
        page.set_viewport_size({"width": width, "height": height})
        answer = page.locator(".verdict").bounding_box()
        assert answer["y"] + answer["height"] <= height and "Not tested" in page.inner_text(".verdict")
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert page.evaluate("document.images.length > 1 && [...document.images].every(image => image.naturalWidth > 0)")
    fits = "[...document.querySelectorAll('html, .scroll')].every(box => box.scrollWidth <= box.clientWidth)"
    assert page.evaluate(fits)
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.set_viewport_size({"width": 688, "height": 1000})  # A4 within its margins
    page.emulate_media(media="print")
    fits_paper = page.evaluate(fits)
    page.emulate_media(media="null")
    assert fits_paper


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_a_pass_says_so_and_the_gate_overrules_it(opened, passed, comparison, width):
    assert "Pass" in opened(passed, width).inner_text(".verdict")
    page = opened(comparison, width)
    assert "Fail" in page.inner_text(".verdict") and "Fog got worse" in page.inner_text("#changes")
    in_all, by_class = page.locator("#changes tr", has_text="Fog").all()
    in_all.get_by_role("link").last.click()
    assert listed_files(page) == failing_files(comparison, "condition == 'fog'")
    page.keyboard.press("Escape")
    by_class.get_by_role("link", name="stop").click()
    assert listed_files(page) == failing_files(comparison, "condition == 'fog' and file.str.contains('stop')")


def test_cells_and_classes_lead_to_failures_which_filter_by_class_threat_and_answer(opened, curves):
    page, names = opened(curves), gtsrb.CLASS_NAMES
    page.locator("#accuracy tr", has_text=re.compile(r"^\s*Snow")).locator("td a").click()
    snow = "condition == 'snow' and severity == 5"
    assert listed_files(page) == failing_files(curves, snow)
    page.get_by_label("Read as").select_option(index=1)
    answer = page.get_by_label("Read as").input_value()
    assert listed_files(page) == failing_files(curves, f"{snow} and predicted == {answer}")
    page.keyboard.press("Escape")
    page.locator("#classes").get_by_role("link", name="stop", exact=True).click()
    assert listed_files(page) == failing_files(curves, f"label == {names.index('stop')}")
    page.get_by_label("Threat or requirement").select_option(label="Snow (severity 5 of 5)")
    assert listed_files(page) == failing_files(curves, f"{snow} and label == {names.index('stop')}")
    assert page.locator("dialog .card img").count() >= 2


def test_the_first_screen_names_what_failed_and_a_pass_claims_no_more_than_was_tried(opened, passed, several_models):
    said = opened(several_models, PHONE).inner_text(".verdict")
    assert "Failed: Stop signs in fog, for timid" in said and "Needed at least 90% correct. It read 0 of 40" in said
    assert "sure" not in said
    page = opened(passed, PHONE)
    assert "covers only: Fog" in page.inner_text(".verdict") and "shadow" in page.inner_text(".untried")
    assert "No image failed under the 2 threats tried" in page.inner_text("#summary")
    assert "low sun" not in page.inner_text(".untried")
    page.locator(".untried").get_by_role("button", name="more").press("Enter")
    assert "low sun" in page.inner_text(".untried")


def test_each_model_has_a_summary_of_its_own(opened, several_models):
    sure, timid = opened(several_models).locator("#summary details").all()
    for model in (sure, timid):
        model.locator("summary").click()
    assert "Fog" in timid.inner_text() and "Fog" not in sure.inner_text()


@pytest.mark.parametrize("way", ["button", "Escape", "backdrop", "Back"])
def test_the_dialog_closes_in_every_usual_way_and_gives_the_focus_back(opened, several_models, way):
    page = opened(several_models)
    address, link = page.url, page.locator("article.fail").get_by_role("link", name="failing image")
    for _ in range(2):
        link.press("Enter")
        page.locator("dialog").evaluate("dialog => dialog.scrollTo(0, 9999)")
        assert 0 < page.get_by_role("button", name="Close").bounding_box()["y"] < 100
        {
            "button": page.get_by_role("button", name="Close").click,
            "Escape": lambda: page.keyboard.press("Escape"),
            "backdrop": lambda: page.mouse.click(2, 2),
            "Back": lambda: page.evaluate("history.back()"),
        }[way]()
        page.locator("dialog").wait_for(state="hidden")
        for _ in range(100):
            if not page.evaluate("history.state"):
                break
            page.wait_for_timeout(20)
        assert page.url == address and not page.evaluate("history.state")
        assert link.evaluate("link => link === document.activeElement")


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not on the PATH")
def test_the_dialog_keeps_the_focus_labels_its_pictures_and_prints(opened, several_models, tmp_path):
    page = opened(several_models)
    page.locator("#accuracy tr", has_text="Fog").locator("td a").first.click()
    page.get_by_role("button", name="Show more").press("Enter")
    assert page.evaluate("document.querySelectorAll('dialog :is(.card, li)')[48] === document.activeElement")
    assert page.locator("dialog .card").first.locator("small").all_inner_texts() == ["Original", "What the model saw"]
    page.pdf(path=tmp_path / "r.pdf", format="A4")
    text = subprocess.run(["pdftotext", tmp_path / "r.pdf", "-"], capture_output=True, text=True).stdout
    assert all(file in text for file in listed_files(page)) and "Provenance" not in text


def test_a_detector_s_three_faults_and_its_approaches_lead_to_labelled_frames(opened, tmp_path):
    drives.write_video(tmp_path / "drive.mp4")
    (tmp_path / "drive.csv").write_text(drives.as_table())
    model = save_detector(tmp_path / "d.onnx", Squares())
    robustsign.evaluate(model, tmp_path / "drive.mp4", only="pixelate").save(tmp_path / "run")
    page = opened(tmp_path / "run")
    assert "2 of 4 approaches rightly, 1 wrongly and 1 not at all" in page.inner_text("#verdict")
    misread, missed, imagined = page.locator("#detections tr", has_text="Clean").locator(".centre a").all()
    for link, found in ((misread, True), (missed, False)):
        link.click()
        card = page.locator("dialog .card").first
        assert card.locator(".labelled").inner_text() in SQUARES and bool(card.locator(".found").count()) == found
        page.keyboard.press("Escape")
    assert "Imagined" in page.inner_text(imagined.get_attribute("href"))
    assert page.locator("#frames figure", has_text="Low resolution").count() == 3
    wrong, undecided = page.locator("#approaches tr", has_text="Clean").locator(".centre a").all()
    for link, failures in ((wrong, "4 failures"), (undecided, "5 failures")):
        link.click()
        assert page.inner_text("[role=status]").startswith(failures)
        page.keyboard.press("Escape")
    assert "Time to spare" in page.inner_text("#approaches") and "per minute" in page.inner_text("#approaches")


def test_tables_sort_and_failures_open_by_keyboard(opened, curves):
    page = opened(curves)

    def rates():
        return [float(text.strip("≤ %")) for text in page.locator("#accuracy > .scroll td b").all_text_contents()]

    assert rates()[1:-1] == sorted(rates()[1:-1]) and len(set(rates())) > 2  # between clean images and every threat
    page.locator("#accuracy thead button").nth(1).focus()
    for is_reversed in (False, True):
        page.keyboard.press("Enter")
        assert rates() == sorted(rates(), reverse=is_reversed)
    for key, is_open in (("Tab", False), ("Enter", True), ("Escape", False)):
        page.keyboard.press(key)
        assert page.locator("dialog").is_visible() == is_open
    assert page.evaluate("document.activeElement.matches('#accuracy td a')")


def test_a_wide_table_keeps_its_names_in_view_on_a_phone(opened, finished_run):
    box = opened(finished_run, PHONE).locator("table", has_text="Uneven haze").locator("..")
    box.locator("xpath=preceding-sibling::*[1]").get_by_text("Scroll sideways").wait_for(timeout=5000)
    box.evaluate("box => box.scrollTo(9999, 9999)")
    frame, row, column = (part.last.bounding_box() for part in (box, box.locator("tbody th"), box.locator("thead th")))
    assert (row["x"], column["y"]) == pytest.approx((frame["x"], frame["y"]), abs=2)
    assert box.evaluate("box => box.scrollLeft > 100 && box.scrollTop > 100")


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not on the PATH")
def test_on_paper_a_heading_stays_with_its_chart_and_a_table_repeats_its_head(opened, finished_run, tmp_path):
    opened(finished_run).pdf(path=tmp_path / "r.pdf", format="A4", scale=1.5)  # so that the table breaks
    sheets = subprocess.run(["pdftotext", tmp_path / "r.pdf", "-"], capture_output=True, text=True).stdout.split("\f")
    sheets = [" ".join(sheet.split()) for sheet in sheets]
    assert ["When filter-vae+spn may say" in sheet for sheet in sheets] == ["answered wrongly" in s for s in sheets]
    with_threats = [sheet for sheet in sheets if "At severity" in sheet]
    assert len(with_threats) > 1 and all("Threat " in sheet and " fsr " in sheet for sheet in with_threats)


def test_verdicts_tables_and_file_names_read_without_scripts(browser, several_models):
    page = browser.new_page(java_script_enabled=False, offline=True)
    page.goto((several_models / "report.html").as_uri())
    page.locator("article.fail").get_by_role("link", name="failing image").click()
    expected = failing_files(several_models, "model == 'timid' and condition == 'fog' and file.str.contains('stop')")
    assert set(page.locator("article.fail li:visible").all_inner_texts()) == expected
    assert "120 of 120" in page.inner_text("#accuracy table")
    page.close()


def test_an_audit_states_its_table_size_and_curves(curves):
    report = (curves / "report.html").read_text()
    assert all(text in report for text in ("<code>cifar</code>", "12×12", "too few images", "Mean corruption error"))
    assert report.count("data:image/svg+xml") == 21 and "reported" not in report


def test_names_stay_text_in_the_page(opened, hostile):
    page = opened(hostile)
    assert all(name in page.inner_text("body") for name in HOSTILE) and page.locator("script").count() == 2
    page.get_by_role("link", name="Browse all failures").click()
    assert all(name in page.inner_text("dialog .cards") for name in (*HOSTILE, "=cmd<b><!--<script>.png"))


def test_names_stay_text_in_markdown_xml_and_csv(hostile):
    tokens = MarkdownIt("commonmark").enable("table").parse((hostile / "report.md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} <= {"text", "strong_open", "strong_close", "softbreak"}
    assert all(any(name in child.content for child in inline) for name in HOSTILE)
    case = ElementTree.parse(hostile / "junit.xml").find(".//testcase")
    assert (case.get("name"), case.get("classname")) == ("</script>]]>", "=<script>alert(1)</script>")
    for name in ("results.csv", "outcomes.csv"):
        cells = [cell for row in csv.reader((hostile / name).read_text().splitlines()) for cell in row]
        assert "'=<script>alert(1)</script>" in cells and not any(cell.startswith("=") for cell in cells)
