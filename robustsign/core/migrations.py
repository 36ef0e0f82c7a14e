"""All that is known of older stored formats, so that the rest of the code sees only today's.

Plain dicts go in and come out. Content that is already in today's format passes through unchanged.
"""

import re
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

Content = dict[str, Any]


def migrated(kind: str, content: Content) -> Content:
    """Return the content of a stored JSON file in today's format. For results, see `results`."""
    match kind:
        case "model":
            return _with_exposure(_with_every_setting(content))
        case "encoder":
            return _with_every_setting(content)
        case "trial" if "recipe" in content:
            return _with_revisions(_with_every_setting(content))
    return content


# Recipes

_CLEAN_START = {"clean_steps": 100, "clean_share": 0}
# For each older format, oldest first: what its recipes left out, with the value that this meant. To add a setting,
# append an entry with the value that trains or attacks as before, and raise the versions in storage.FORMAT_VERSIONS.
# Never edit an entry, as stored work is named by it.
_LEFT_OUT: list[Content] = [
    {  # before the first release
        "encoder": {
            "likelihood": "gaussian",
            "pair_changes": "one",
            "beta": None,
            "capacity": 25,
            "components": 10,
            "capacity_weight": 1000,
            "tc_weight": 10,
            "discriminator_width": 256,
            "sparsity": 0.1,
            "decision": 0.1,
        },
        "hardening": {"masks_per_side": 6},
    },
    {  # format 1
        "cut_by_looks": False,
        "attacked head": "spn",
        "encoder": {"steady": False, "levels": 48, "attempts": 8, "most_doubt": 0.009},
        "cnn": _CLEAN_START,
        "fsr": _CLEAN_START,
        "kemlp": _CLEAN_START | {"sticker_side": 5, "original_layers": False, "robust_sensors": False},
        "hardening": _CLEAN_START | {"normalise": True},
    },
    {  # format 2
        "attack": {"queries": 4500, "phantom_seconds": 0.5},
        "encoder": {"normalise": True},
        **{baseline: {"normalise": False} for baseline in ("cnn", "fsr", "kemlp")},
        "hardening": {"network": "plain", "rephotograph": False, "noise_per_contrast": None},
    },
]


def left_out_settings() -> dict[str, Content]:
    """Return, by section, the settings that older formats left out, with the values that they meant."""
    sections: dict[str, Content] = {}
    for left_out in _LEFT_OUT:
        for name, values in left_out.items():
            if isinstance(values, dict):
                sections[name] = sections.get(name, {}) | values
    return sections


def spellings(recipe: Mapping[str, Any]) -> list[Content]:
    """Return a recipe as each format wrote it, newest first. Stored work may be named by the digest of any."""
    found = [dict(recipe)]
    for left_out in reversed(_LEFT_OUT):
        found.append(_without(found[-1], left_out))
    return found


def _without(recipe: Content, left_out: Content) -> Content:
    kept = {}
    for key, value in recipe.items():
        if isinstance(left_out.get(key), dict):
            kept[key] = _without(value, left_out[key])
        elif key not in left_out or value != left_out[key]:
            kept[key] = value
    return kept


def _with_every_setting(content: Content) -> Content:
    recipe = {"cut_by_looks": False} | content["recipe"]
    for name, values in left_out_settings().items():
        if name in recipe:
            recipe[name] = values | recipe[name]
    return content | {"recipe": recipe, "training": _with_hardened_flag(content["training"])}


# What a model trained on. The first release said it in words only.

_RECROPS = {"recrops": "geometry"}
_NOISE = {"crafted noise": "linf"}
_STICKERS = {"crafted stickers": "sticker"}
_VIEWS_BY_SHARE = {
    "refilter_share": {"random filters": ""},
    "noise_share": _NOISE,
    "sticker_share": _STICKERS,
    "mask_share": {"grey masks": "sticker"},
}


def _with_hardened_flag(training: Content) -> Content:
    if "hardened" in training:
        return training
    return training | {"hardened": training["supervision"].startswith("class labels, on augmented")}


def _with_exposure(card: Content) -> Content:
    if "exposure" in card:
        return card
    recipe = card["recipe"]
    supervision = card["training"]["supervision"]
    exposure: Content = {"views": {}, "is_complete": "encoder.onnx" not in card["architecture"].get("graphs", {})}
    if "hardening" in recipe:
        exposure["views"] = _RECROPS | {"bands of shade": "shadow"}
        for share, view in _VIEWS_BY_SHARE.items():
            if recipe["hardening"][share]:
                exposure["views"] |= view
    elif "encoder" in recipe:
        exposure["views"] = _RECROPS if "recropped" in supervision else {}
    else:
        if "PGD" in supervision:
            exposure["views"] = _NOISE
        elif "sticker" in supervision:
            exposure["views"] = _STICKERS
        exposure["recrops_unless_in_studio"] = True  # the card does not say what kind of data it had
    return card | {"exposure": exposure}


# Trials of studies

_FORMAT_1_CORRUPTIONS = {
    *("gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    *("snow", "frost", "fog", "brightness", "contrast", "elastic_transform", "pixelate", "jpeg_compression"),
}
_FORMAT_1_ROAD = {
    *("shadow", "light_spot", "geometry", "colour_cast", "sticker_set", "sticker_universal"),
    *("night", "rain", "glare", "dirt"),
}
# `attack_of_format_1` spells out threats under these settings only.
_FORMAT_1_USUAL_ATTACK = {
    "class": [],
    "decision": None,
    "sticker_fill": ["black", "white"],
    "sticker_image": None,
    "sticker_mask": None,
    "sticker_positions": None,
    "sticker_region": "image",
    "crop_shift": 9.375,
    "crop_turn": 15,
    "crop_scale": 15,
}


def attack_of_format_1(recipe: Content) -> list[tuple[str, int | None, int | None]] | None:
    """Return what format 1 named a trial's attack by, given today's recipe of that attack.

    That was the text of each threat's fields. Return None for an audit, a rare threat or a rare setting. Such a trial
    keeps its model, and is attacked again.
    """
    attack = recipe["attack"]
    if attack["suite"] == "audit" or any(attack[key] != value for key, value in _FORMAT_1_USUAL_ATTACK.items()):
        return None
    threats = []
    for name, severity, sample_size in recipe["threats"]:
        text = _threat_of_format_1(name, severity, attack)
        if text is None:
            return None
        threats.append((text, sample_size, attack["first"]))
    return threats


def _threat_of_format_1(name: str, severity: int, attack: Content) -> str | None:
    start = f"name={name!r}, severity={severity}"
    if name == "clean":
        return f"Condition({start})"
    if name in _FORMAT_1_CORRUPTIONS:
        engine = attack["corruption_engine"]
        table = attack["severity_table"] or ("cifar" if engine == "torch" else "imagenet")
        return f"Corruption({start}, table={table!r}, engine={engine!r})"
    if name in _FORMAT_1_ROAD and attack["effort"] == 1:
        return f"({start})"
    if name == "pgd_linf":
        return f"Pgd({start}, after=(), steps={attack['pgd_steps']})"
    if name == "linf_worst":
        pgd = _threat_of_format_1("pgd_linf", severity, attack)
        effort = f"steps={ceil(20 * attack['effort'])}, targets=3, restarts=1, queries={ceil(150 * attack['effort'])}"
        return f"WorstLinf({start}, after=({pgd},), effort=Effort({effort}), transfer_from=None)"
    if name == "sticker":
        patches = (("black", b"\x00" * 3 * severity**2), ("white", b"\xff" * 3 * severity**2))
        return f"Sticker({start}, after=(), on_sign=False, patches={patches!r}, mapped=())"
    if name == "sticker_optimized":
        plain = _threat_of_format_1("sticker", severity, attack)
        return f"OptimisedSticker({start}, after=({plain},), on_sign=False, positions=3, restarts=2)"
    if name == "sticker_certified":
        return f"Certificate({start})"
    return None


def _with_revisions(record: Content) -> Content:
    if "figures" not in record or "revisions" in record:
        return record
    return record | {"revisions": {figure["condition"]: 1 for figure in record["figures"]}}


# Trainings of `harden`

_HARDEN_DEFAULTS_THEN_AND_NOW = {"steps": (5000, None), "learning_rate": (0.25, 0.15), "recrop_share": (0.2, 0.8)}


def hardening_recipe(facts: Content, original_graph: str, test_before: Content) -> Content:
    """Return the recipe of a hardened file in today's format, given what the file says of itself.

    Format 1 named the model by a digest that cannot be made again, and each threat by the text of its fields. The
    digest of the graph that was trained, and the results.json of the test before the training, have what it meant.
    """
    recipe = facts["hardening"]
    if "preprocessing" in recipe:
        return recipe
    settings = test_before["settings"]["attack"]
    threats = []
    for text in recipe["threats"]:
        name, severity = re.findall(r"name='(.*?)'(?:, severity=(\d+))?", text)[0]
        about = test_before["threats"][name]
        threats.append(
            {
                "name": name,
                "severity": int(severity or 0),
                "content": about["content"],
                "settings": {key: settings[key] for key in about["settings"] if key != "queries"},
            }
        )
    return recipe | {"model": original_graph, "preprocessing": facts["preprocessing"], "threats": threats}


def hardening_of_format_2(recipe: Content) -> Content:
    """Return the recipe that formats 1 and 2 wrote for the same command. Their defaults were others."""
    older = _without(recipe, {"most_clean_loss": 0.01})
    if "most_clean_loss" in older:
        return recipe
    defaults = {key: then for key, (then, now) in _HARDEN_DEFAULTS_THEN_AND_NOW.items() if recipe[key] == now}
    threats = [_without(threat, {"settings": {"queries": 4500}}) for threat in recipe["threats"]]
    return older | defaults | {"threats": threats}


# Results

_SCENES_BY_LAYOUT = {"rendered": "studio", "rendered street": "street"}
_FIGURE_ENTRIES: Content = {"scope": {}, "early_looks": 0, "added_for": [], "near_ties": [], "available": 0}
_FIGURE_ENTRIES |= {"left_out_by_class": [], "real_images": []}


def results(content: Content) -> Content:
    """Return the content of a results.json of format 2 or later in today's format."""
    figures = [_FIGURE_ENTRIES | figure for figure in content["figures"]]
    # The oldest results told models of one name apart by a number after it.
    models = {name: {"given_name": re.sub(r" \(\d+\)$", "", name)} | facts for name, facts in content["models"].items()}
    data = {"scene": _SCENES_BY_LAYOUT.get(content["data"]["layout"])} | content["data"]
    completed = {"figures": figures, "models": models, "data": data}
    return {"numbered_by_row": False, "repeats": None, "properties": None} | content | completed


def results_of_format_1(
    content: Content, built_in_threats: Mapping[str, Content], built_in_classes: Mapping[str, Sequence[str]]
) -> Content:
    """Return the content of a results.json of format 1 in format 2.

    Format 1 stored no class table, and no descriptions of its threats, which were all built in.
    """
    threats = {name: threat | {"revision": 1} for name, threat in built_in_threats.items()}
    for threat in threats.values():
        if threat["family"] == "sticker" and content["settings"]["attack"]["sticker_image"]:
            threat["content"] = f"? {content['key']}"  # its pixels were not recorded, so it equals no other run's
    models = {
        name: facts | {"training": _with_hardened_flag(facts["training"])} if "training" in facts else facts
        for name, facts in content["models"].items()
    }
    class_names = built_in_classes.get(str(content["settings"]["model"]["classes"]).lower(), ())
    return content | {
        "models": models,
        "figures": _figures_of_format_1(content["figures"], threats),
        "threats": threats,
        "class_table": {"rows": _classes_of_format_1(content, class_names)},
        "numbered_by_row": True,
    }


def _figures_of_format_1(figures: Sequence[Content], threats: Mapping[str, Content]) -> list[Content]:
    unreliable = {(figure["model"], figure["condition"]) for figure in figures if figure["status"] != "ok"}
    completed = []
    for figure in figures:
        threat = threats[figure["condition"]]
        checker = threat["checked_by"]
        checks = list(figure["checks"])
        if (figure["model"], checker) in unreliable and figure["correct"]:
            reason = f"the stronger {checker} is unreliable too"
            checks.append(
                {"check": f"{checker} is reliable", "passed": False, "count": figure["correct"], "reason": reason}
            )
        is_headline = figure["severity"] == threat["default_severity"] and not threat["curve_of"]
        completed.append(figure | {"checks": checks, "is_headline": is_headline})
    return completed


def _classes_of_format_1(content: Content, built_in_names: Sequence[str]) -> list[Content]:
    stored_ids = content["data"]["class_ids"] or []
    names_by_id = dict(enumerate(built_in_names))
    ids_by_name = {name: number for number, name in names_by_id.items()}
    rows: list[Content] = []
    for position, label in enumerate(content["classes"]):
        if position < len(stored_ids):
            class_id = stored_ids[position]
        elif label.isdecimal():
            class_id = int(label)
        else:
            class_id = ids_by_name.get(label, position)
        if any(row["id"] == class_id for row in rows):
            class_id = max(row["id"] for row in rows) + 1
        name = names_by_id.get(class_id, "") if label.isdecimal() else label
        rows.append({"id": class_id, "names": [name] if name else [], "outputs": {}})
    return rows
