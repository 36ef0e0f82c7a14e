"""From settings to the list of conditions."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from math import ceil, floor
from pathlib import Path

from PIL import Image, ImageColor

from robustsign.attacks.corruptions.tables import TABLES, headline_severity
from robustsign.attacks.noise import external
from robustsign.attacks.noise.linf import Effort
from robustsign.config.attack import AttackSettings
from robustsign.core.errors import InputError, unknown
from robustsign.core.text import name_key
from robustsign.data.photos import open_photo
from robustsign.evaluation.conditions import (
    Attack,
    Certificate,
    Condition,
    Corruption,
    OptimisedSticker,
    Pgd,
    Sticker,
    Sticker3d,
    Torchattack,
    WorstLinf,
)
from robustsign.results import names

_SUITES = {
    "corruptions": names.CORRUPTIONS,
    "pgd": names.LINF,
    "sticker": names.STICKERS,
    "certify": (names.CERTIFIED,),
}
_AUDIT_EFFORT = Effort(steps=50, targets=9, restarts=3, queries=1500)
_CURVE_LEVELS, _CURVE_SIDES = (1, 2, 4, 8, 16), (1, 3, 5, 7, 9)


def severity_table(settings: AttackSettings) -> str:
    if settings.corruption_engine == "reference":
        if settings.severity_table == "cifar":
            raise InputError("The reference engine knows only --severity-table imagenet.")
        return "imagenet"
    return settings.severity_table or "cifar"


def levels_of(eps: float) -> int:
    """Images have 8 bits, so a budget is the whole grey levels in it. 0.0313 and 0.031373 both mean 8."""
    levels = floor(eps * 255 + 0.05)
    if eps and not levels:
        raise InputError(f"--eps {eps:g} is less than one grey level, so no image could change. Use 1/255 or more.")
    return levels


def conditions_for(
    settings: AttackSettings, order: Iterable[int] = (), helper: str = "", in_streets: bool = False
) -> list[Condition]:
    """`order` is that of the test images, and `helper` identifies the model to transfer from."""
    only = [name_key(name) for name in settings.only]
    for name in only:
        if name not in (*names.CONDITIONS, *names.ON_REQUEST):
            raise unknown("condition", name, (*names.CONDITIONS, *names.ON_REQUEST))
    wanted = {*(only or _SUITES.get(settings.suite, names.CONDITIONS))}
    wanted |= {names.LINF_CURVE} if "linf_worst" in wanted else set()
    wanted |= {names.STICKER_CURVE} if "sticker_optimized" in wanted else set()
    wanted |= {names.STICKER_3D} if in_streets and settings.suite == "audit" and not only else set()
    wanted |= {names.STICKER_3D_RANDOM} if names.STICKER_3D in wanted else set()
    offered = [
        *_corruptions(settings),
        *_linf(settings, helper),
        *_stickers(settings, order),
        Certificate(names.CERTIFIED, settings.sticker_size),
        *_stickers_3d(settings),
    ]
    return [Condition(), *(c for c in offered if c.name in wanted), *_external(settings)]


def _corruptions(settings: AttackSettings) -> list[Condition]:
    table = severity_table(settings)
    return [
        Corruption(name, severity, table, settings.corruption_engine)
        for name, rows in TABLES[table].items()
        for severity in (range(1, len(rows) + 1) if settings.suite == "audit" else [headline_severity(name, table)])
    ]


def _linf(settings: AttackSettings, helper: str) -> list[Attack]:
    def scaled(effort: Effort) -> Effort:
        return replace(
            effort, steps=ceil(effort.steps * settings.effort), queries=ceil(effort.queries * settings.effort)
        )

    levels, audit = levels_of(settings.eps), settings.suite == "audit"
    pgd = Pgd("pgd_linf", levels, steps=settings.pgd_steps)
    transfer_from = helper or ("trained on the spot" if audit else None)
    worst = WorstLinf("linf_worst", levels, (pgd,), scaled(_AUDIT_EFFORT if audit else Effort()), transfer_from)
    if not (audit and settings.curves):
        return [pgd, worst]
    return [
        pgd,
        *_with_curve(worst, [WorstLinf(names.LINF_CURVE, level, effort=scaled(Effort())) for level in _CURVE_LEVELS]),
    ]


def _stickers(settings: AttackSettings, order: Iterable[int]) -> list[Attack]:
    side, on_sign, audit = settings.sticker_size, settings.sticker_region == "sign", settings.suite == "audit"
    mapped = tuple(map(int, islice(order, settings.map_images * (5 if audit else 1))))
    plain = Sticker("sticker", side, (), on_sign, _patches(settings, side), mapped)
    optimised = OptimisedSticker("sticker_optimized", side, (plain,), on_sign)
    optimised = replace(optimised, positions=6, restarts=4) if audit else optimised
    if not (audit and settings.curves):
        return [plain, optimised]
    curve = [OptimisedSticker(names.STICKER_CURVE, other, on_sign=on_sign) for other in _CURVE_SIDES]
    return [plain, *_with_curve(optimised, curve)]


def _stickers_3d(settings: AttackSettings) -> list[Attack]:
    views, steps = (ceil(usual * settings.effort) for usual in (Sticker3d.views, Sticker3d.steps))
    return [
        Sticker3d(name, settings.sticker_cm, views=views, steps=steps)
        for name in (names.STICKER_3D, names.STICKER_3D_RANDOM)
    ]


def _with_curve(main: Attack, points: Sequence[Attack]) -> list[Attack]:
    """Chain the budgets from small to large: what breaks an image within one does so within the next."""
    chain: list[Attack] = []
    for attack in sorted([main, *(p for p in points if p.severity != main.severity)], key=lambda a: a.severity):
        chain.append(replace(attack, after=(*attack.after, *chain[-1:])))
    return sorted(chain, key=lambda attack: attack.name != main.name)


def _patches(settings: AttackSettings, side: int) -> tuple[tuple[str, bytes], ...]:
    if settings.sticker_image:
        image = open_photo(Path(settings.sticker_image))
        return (("image", image.resize((side, side), Image.Resampling.BOX).tobytes() if side else b""),)
    try:
        return tuple((fill, bytes(ImageColor.getrgb(fill)[:3]) * side**2) for fill in settings.sticker_fill)
    except ValueError as error:
        raise InputError(f"Bad --sticker-fill ({error}). Use colour names or #rrggbb, such as black,white.") from error


def _external(settings: AttackSettings) -> list[Condition]:
    conditions: list[Condition] = []
    for given in settings.extra_attacks:
        if not given.lower().startswith(names.EXTERNAL):
            raise InputError(f"Unknown --attack '{given}'. Write it as torchattacks:NAME, such as torchattacks:APGD.")
        name = given.partition(":")[2]
        try:
            found = external.attack_class(name)
        except ImportError as error:
            raise InputError(
                f'--attack {given} needs an extra: run pip install ".[torchattacks]" in the project.'
            ) from error
        except LookupError as known:
            raise unknown("attack of torchattacks", name, known.args[0]) from None
        conditions.append(Torchattack(names.EXTERNAL + found.__name__, levels_of(settings.eps)))
    return list(dict.fromkeys(conditions))
