"""Detection data in each format, whose boxes are cut out as signs, and Roboflow's and NumPy's files."""

import json

import numpy as np
import pytest
from PIL import Image

import robustsign
from tests.helpers import class_folders, cli, colour_pixels, figures, save_photo

WIDTH, HEIGHT = 70, 50
NAMES = ("stop", "no", "Arrêt, police")
BOXES = {  # class, left, top, right, bottom
    "a": [(0, 3, 4, 20, 19), (2, 41, 30, 70, 50)],
    "b": [(1, 0, 0, 13, 17)],
    "empty": [],
    "c": [(1, 30, 5, 45, 20), (1, 5, 25, 26, 47), (0, 50, 10, 61, 22)],
}
SPLITS = {"a": "train", "b": "test", "empty": "test", "c": "test"}


def frame(name):
    pixels = np.random.default_rng(list(name.encode())).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    for label, left, top, right, bottom in BOXES[name]:
        pixels[top:bottom, left:right] = colour_pixels([label], (bottom - top, right - left))[0]
    return pixels


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, "utf-8-sig", newline="\r\n")
    else:
        Image.fromarray(content).save(path)
    return path


def yolo_rows(name):
    rows = [(c, (x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0) for c, x0, y0, x1, y1 in BOXES[name]]
    return "".join(
        f"{c} {x / WIDTH:.6f} {y / HEIGHT:.6f} {w / WIDTH:.6f} {h / HEIGHT:.6f}\n\n" for c, x, y, w, h in rows
    )


def ultralytics(root):
    for name, split in SPLITS.items():
        folder = {"train": "spring", "test": "autumn"}[split]
        write(root / f"images/{folder}/{name}.png", frame(name))
        write(root / f"labels/{folder}/{name}.txt", yolo_rows(name))
    names = "".join(f"  {number}: {name}\n" for number, name in enumerate(NAMES))
    return write(root / "signs.yaml", f"path: D:/old\ntrain: images/spring\ntest: [images/autumn]\nnames:\n{names}")


def roboflow_yolo(root):
    for name, split in SPLITS.items():
        write(root / f"{split}/images/{name}.png", frame(name))
        outlines = [
            (c, np.array([x0, y0, x1, y0, x0, y1]) / ([WIDTH, HEIGHT] * 3)) for c, x0, y0, x1, y1 in BOXES[name]
        ]
        write(root / f"{split}/labels/{name}.txt", "\n".join(f"{c} {' '.join(map(str, xy))}" for c, xy in outlines))
    return write(
        root / "data.yaml", f"train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: {list(NAMES)}"
    )


def split_lists(folder, line):
    for split in ("train", "test"):
        write(folder / f"{split}.txt", "\n".join(line.format(name) for name in SPLITS if SPLITS[name] == split))


def darknet(root):
    for name in BOXES:
        write(root / f"obj/{name}.png", frame(name)), write(root / f"obj/{name}.txt", yolo_rows(name))
    split_lists(root, "data\\obj\\{}.png"), write(root / "obj.names", "\n".join(NAMES))
    return root


def coco_content(names):
    annotations = [
        {"image_id": number, "category_id": c + 5, "bbox": [x0, y0, x1 - x0, y1 - y0], "iscrowd": 0}
        for number, name in enumerate(names)
        for c, x0, y0, x1, y1 in BOXES[name]
    ]
    images = [{"id": n, "file_name": f"{name}.png", "width": WIDTH, "height": HEIGHT} for n, name in enumerate(names)]
    categories = [{"id": number + 5, "name": name} for number, name in enumerate(NAMES)]
    return {"images": images, "annotations": annotations, "categories": categories}


def coco(root):
    for split in ("train", "test"):
        names = [name for name in SPLITS if SPLITS[name] == split]
        write(root / f"annotations/instances_{split}2017.json", json.dumps(coco_content(names), ensure_ascii=False))
        for name in names:
            write(root / f"{split}2017/{name}.png", frame(name))
    return root / "annotations"


def voc_text(name):
    objects = "".join(
        f"<object><name>{NAMES[c]}</name><difficult>{c % 2}</difficult><bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin>"
        f"<xmax>{x1}</xmax><ymax>{y1}.0</ymax></bndbox></object>"
        for c, x0, y0, x1, y1 in BOXES[name]
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation><filename>renamed.png</filename>{size}{objects}</annotation>"


def voc(root):
    for name in BOXES:
        write(root / f"JPEGImages/{name}.png", frame(name)), write(root / f"Annotations/{name}.xml", voc_text(name))
    split_lists(root / "ImageSets/Main", "{}")
    return root / "Annotations"


def gt_txt(root):
    rows = [f"{name}.ppm;{x0};{y0};{x1};{y1};{NAMES[c]}" for name in BOXES for c, x0, y0, x1, y1 in BOXES[name]]
    for name, split in SPLITS.items():
        write(root / split / f"{name}.png", frame(name))
    return write(root / "gt.txt", "\n".join([*rows, rows[0]]))


def roboflow_csv(root):
    for split, header in (("train", ""), ("test", "filename,xmin,ymin,xmax,ymax,class\n")):
        names = [name for name in SPLITS if SPLITS[name] == split]
        rows = [f'{name}.png,{x0},{y0},{x1},{y1},"{NAMES[c]}"' for name in names for c, x0, y0, x1, y1 in BOXES[name]]
        write(root / split / "_annotations.csv", header + "\n".join(rows))
        for name in names:
            write(root / split / f"{name}.png", frame(name))
    return root


def signs_of(dataset):
    names = [dataset.class_names[label] for label in dataset.labels]
    return [(dataset.sign(index).tobytes(), names[index], dataset.splits[index]) for index in range(len(dataset))]


@pytest.mark.parametrize("make", [ultralytics, roboflow_yolo, darknet, coco, voc, gt_txt, roboflow_csv])
def test_every_format_gives_the_same_signs(tmp_path, make):
    frame_of = {
        (frame(name)[top:bottom, left:right].tobytes(), NAMES[label], SPLITS[name]): name
        for name, boxes in BOXES.items()
        for label, left, top, right, bottom in boxes
    }
    for source in (make(tmp_path / "signs"), tmp_path / "signs", tmp_path):
        dataset = robustsign.load_dataset(source)
        assert sorted(signs_of(dataset)) == sorted(frame_of)
        frames, groups = np.array([frame_of[sign] for sign in signs_of(dataset)]), dataset.groups_or_singles()
        assert np.array_equal(groups[:, None] == groups, frames[:, None] == frames) and not dataset.groups_known
        *others, note = dataset.notes
        assert "without a box count only for a detector's false alarms (1)" in note
        assert ["../valid/images for val" in other for other in others] == [True] * (make is roboflow_yolo)


def test_a_classifier_is_tested_on_the_boxes(tmp_path):
    ultralytics(data := tmp_path / "data")
    assert "test: 3 frames (1 without signs), 4 signs, no tracks, 2 classes" in cli(
        "data", data, "--run", tmp_path / "run"
    )
    model = "--model", "tests.helpers:ColourModel", "--image-size", 8
    cli("attack", "--data", data / "images/autumn", *model, "--only", "clean", "--run", tmp_path / "run")
    assert figures(tmp_path / "run").loc["clean", ["correct", "n"]].tolist() == [4, 4]


def test_yolo_names_that_are_numbers_are_the_ids_and_shared_folders_are_an_overlap(tmp_path):
    write(ultralytics(tmp_path), "train: images\nval: images/autumn\nnames: ['1', '10', '2']")
    dataset = robustsign.load_dataset(tmp_path)
    assert [dataset.class_ids[label] for label in dataset.labels[dataset.indices("test")]] == [10, 10, 10, 1]
    assert any("overlap" in note and "4 test images" in note for note in dataset.notes)


def test_yolo_folders_with_a_year_are_splits_and_labels_without_a_frame_are_named(tmp_path):
    ultralytics(tmp_path).unlink()
    for kind in ("images", "labels"):
        (tmp_path / kind / "spring").rename(tmp_path / kind / "train2017")
        (tmp_path / kind / "autumn").rename(tmp_path / kind / "test2017")
    (tmp_path / "images/test2017/b.png").unlink()
    dataset = robustsign.load_dataset(tmp_path / "labels")
    assert len(dataset.indices("test")) == 3 and dataset.bad_files[0].endswith("b.txt has boxes but no image")


def one_box(root, bbox, **changes):
    content = coco_content(["a"])
    content["annotations"][0] |= {"bbox": bbox} | changes
    write(root / "a.png", frame("a"))
    return write(root / "boxes.json", json.dumps(content))


@pytest.mark.parametrize(
    ("bbox", "cause"),
    [
        ([60, 10, 30, 20], r"a.png has a box \(60 10 90 30\) that lies outside its 70×50 px"),
        ([0.2, 0.3, 0.25, 0.5], "in shares of its sides, where pixels are expected"),
        ([5, 5, 0, 9], "that is empty"),
        ([5, 5, -3, 9], r"boxes.json: annotation 1 cannot be read \(its bbox \[5, 5, -3, 9\] is not"),
        ([5, 5, float("nan"), 9], "boxes.json: annotation 1 cannot be read"),
        ([5, 5, float("inf"), 9], "outside"),
    ],
)
def test_a_box_that_cannot_be_right_is_named(tmp_path, bbox, cause):
    with pytest.raises(ValueError, match=cause):
        robustsign.load_dataset(one_box(tmp_path, bbox))


def test_boxes_that_overhang_or_hold_crowds_or_belong_to_a_larger_frame(tmp_path):
    assert robustsign.load_dataset(one_box(tmp_path, [-1, 30, 11, 21.5])).rois[0].tolist() == [0, 30, 10, 50]
    assert len(robustsign.load_dataset(one_box(tmp_path, [60, 10, 30, 20]), skip_bad=True).bad_files) == 1
    assert "a crowd" in robustsign.load_dataset(one_box(tmp_path, [1, 1, 9, 9], iscrowd=1)).notes[0]
    write(tmp_path / "a.png", frame("a").repeat(2, 0).repeat(2, 1))
    with pytest.raises(ValueError, match="is 140×100 px, but its boxes were drawn on 70×50 px"):
        robustsign.load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("make", "file", "content", "cause"),
    [
        (darknet, "obj/b.txt", "0 20 20 10 10", "b.txt, line 1, is in pixels"),
        (darknet, "obj/b.txt", "0 .5 .5 .1 .1 0.93", "a detector's scored answers"),
        (darknet, "obj/b.txt", "\n3 .5 .5 .1 .1", "line 2, has the class 3"),
        (darknet, "obj/b.txt", "0 .99 .5 .4 .1", "outside"),
        (darknet, "obj/b.txt", "stop .5 .5 .1 .1", "is not a row of class number"),
        (ultralytics, "signs.yaml", "names: [a, b", "not valid YAML"),
        (ultralytics, "signs.yaml", "names: [a, A, c]", "more than once: a"),
        (voc, "Annotations/b.xml", "<annotation><object>", "b.xml is not valid XML"),
        (voc, "Annotations/gone.xml", voc_text("a"), "renamed.png is missing"),
        (gt_txt, "gt.txt", "a.ppm;1;1;9;9;0\nb.ppm;1;1;9", "line 2, is not a row of file"),
        (coco, "annotations/instances_test2017.json", '{"images": [], "annotations": [{"bbox": ', "is not valid JSON"),
    ],
)
def test_a_faulty_annotation_file_is_named_with_its_cause(tmp_path, make, file, content, cause):
    make(tmp_path), write(tmp_path / file, content)
    with pytest.raises(ValueError, match=cause):
        robustsign.load_dataset(tmp_path)


def test_class_folders_with_boxes_beside_the_photos_stay_class_folders_unless_cropped(tmp_path):
    before = robustsign.load_dataset(class_folders(tmp_path, each=1))
    for label in range(3):
        write(tmp_path / f"{label}/0.txt", f"{label} 0.5 0.5 0.5 0.25")
    assert robustsign.load_dataset(tmp_path).digest == before.digest
    assert robustsign.load_dataset(tmp_path, crop="roi").sign(2).size == (8, 4)


def test_roboflows_one_hot_classes(tmp_path):
    rows = {"a": "0, 1, 0", "b": "1, 0, 0", "c": "1, 1, 0", "d": "0, 0, 1"}
    for split in ("train", "valid"):
        lines = [f"{save_photo(tmp_path / split / f'{name}.png').name}, {row}" for name, row in rows.items()]
        write(tmp_path / split / "_classes.csv", "\n".join(['filename, stop, "slow, school", Unlabeled', *lines]))
    dataset = robustsign.load_dataset(tmp_path)
    assert [sign[1:] for sign in signs_of(dataset)][1:3] == [("stop", "train"), ("slow, school", "test")]
    assert (len(dataset), len(dataset.bad_files), len(dataset.unlabelled_files)) == (4, 2, 2)


@pytest.mark.parametrize("start", ["C:\\Users\\Ann\\signs\\", "\\\\store\\signs\\", "/no/such/signs/"])
def test_another_machines_absolute_paths_are_found_beside_their_table(tmp_path, start):
    expected = robustsign.load_dataset(class_folders(tmp_path / "img", each=2))
    rows = [f"{start}img\\{label}\\{index}.png,{label}" for label in range(3) for index in range(2)]
    rows[0] = "0/0.png,0"
    for folder in (tmp_path, tmp_path / "img"):
        table = write(folder / "labels.csv", "\n".join(["path,label", *rows]))
        assert signs_of(robustsign.load_dataset(table)) == signs_of(expected)


def test_npy_files(tmp_path):
    pixels, labels = colour_pixels([0, 2, 1, 2]), np.array([0, 2, 1, 2])
    files = {
        "plain/images": pixels,
        "plain/labels": labels,
        "split/X_train": pixels[:2] / 255,
        "split/y_train": np.eye(3)[labels[:2]],
        "split/X_valid": pixels[2:] / 255,
        "split/y_valid": np.eye(3)[labels[2:]],
        **{f"each/{label}/{index}": pixels[index] for index, label in enumerate(labels)},
    }
    for name, array in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / name, array)
    signs = [(image.tobytes(), str(label), "test") for image, label in zip(pixels, labels, strict=True)]
    for name in ("plain", "plain/images.npy", "each"):
        assert sorted(signs_of(robustsign.load_dataset(tmp_path / name))) == sorted(signs)
    assert signs_of(robustsign.load_dataset(tmp_path / "split"))[2:] == signs[2:]
    assert signs_of(robustsign.load_dataset(tmp_path / "split/X_valid.npy")) == signs[2:]
    (tmp_path / "plain/labels.npy").unlink()
    write(tmp_path / "plain/labels.csv", "label\n0\n2\n1\n2\n")
    assert signs_of(robustsign.load_dataset(tmp_path / "plain")) == signs
    (tmp_path / "plain/labels.csv").unlink()
    with pytest.raises(ValueError, match=r"needs its labels beside it, as labels\.npy"):
        robustsign.load_dataset(tmp_path / "plain/images.npy")
