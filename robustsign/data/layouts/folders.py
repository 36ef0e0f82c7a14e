"""A folder of photos that are labelled by its CSV files or by its subfolders, as GTSRB's are."""

from pathlib import Path, PurePath

from robustsign.core.errors import InputError
from robustsign.core.text import name_key, whole_number
from robustsign.data.label_tables import NoLabelsError, located, read_table
from robustsign.data.listing import Entry, Listing, without_repeats
from robustsign.data.source import Source


def find(source: Source) -> Listing | None:
    if not source.path.is_dir():
        return None
    root = source.root
    entries, refusals = [], []
    for table in [*source.tables, *_test_labels_above(source)]:
        try:
            entries += located(table, read_table(table), source)
        except NoLabelsError as refusal:
            refusals.append(str(refusal))
    layout = "CSV labels" if entries else "class folders"
    entries = without_repeats(entries)
    listed, splits_in_tables = {entry.path for entry in entries}, {entry.split for entry in entries}
    unlabelled, in_folders = [], []
    for image in source.images:
        if image not in listed:
            split, folders = source.place(image)
            classes = [folder for folder in folders if folder.lower() != "images"]
            covered = split in splits_in_tables or (split is None and bool(entries))
            # GTSRB's numbered folders need no table, even where their neighbours have one.
            if classes and (not covered or (whole_number(classes[-1]) is not None and _no_table_beside(image, source))):
                in_folders.append((Entry(image, classes[0], split), classes))
            else:
                unlabelled.append(image)
    entries += _label_by_folder(in_folders)
    if not entries:
        raise InputError(
            f"Found no labelled images in {root} ({len(source.images)} images in all). {' '.join(refusals[:1])} "
            "Put each class in a folder of its own, or add a CSV file with the columns path and label."
        )
    notes = [f"{refusal} The folder names are used as labels." for refusal in refusals[:1] if not listed]
    return Listing(root, layout, entries, unlabelled, notes)


def _no_table_beside(image: str, source: Source) -> bool:
    return (
        PurePath(image).parent not in source.described_folders
        and PurePath(image).parent.parent in source.described_parents
    )


def _label_by_folder(found: list[tuple[Entry, list[str]]]) -> list[Entry]:
    """The class is the first folder, unless one wrapper, as an archive leaves it, holds all the others."""
    depth = 0
    while found and all(len(folders) > depth + 1 for _, folders in found) and len({f[depth] for _, f in found}) == 1:
        depth += 1
    for entry, folders in found:
        entry.label = folders[depth]
    return [entry for entry, _ in found]


def _test_labels_above(source: Source) -> list[Path]:
    """GTSRB's test labels are a separate download, which often ends up above the images."""
    holds_test_images = any("final_test" in map(name_key, folder.parts[-2:]) for folder in source.folders)
    above = [folder / "GT-final_test.csv" for folder in source.root.parents[:3]]
    return [table for table in above if table.is_file()][:1] if holds_test_images else []
