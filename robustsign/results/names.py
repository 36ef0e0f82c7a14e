"""The names of conditions, and which of them test the same threat."""

from robustsign.attacks.corruptions.tables import NAMES as CORRUPTIONS

LINF = ("pgd_linf", "linf_worst")  # each from the weakest to the strongest
STICKERS = ("sticker", "sticker_optimized")
CONDITIONS = ("clean", *CORRUPTIONS, *LINF, *STICKERS)
CERTIFIED, STICKER_3D = "sticker_certified", "sticker_3d"
ON_REQUEST = (CERTIFIED, STICKER_3D)  # not part of `all`
STICKER_3D_RANDOM = "sticker_3d_random"  # its control: the same sticker in a random place
LINF_CURVE, STICKER_CURVE = "linf_curve", "sticker_curve"  # the strongest attack at other budgets
EVERY_THREAT = "every_threat"
EXTERNAL = "torchattacks:"


def threat_of(condition: str) -> str:
    if condition in LINF or condition.startswith(EXTERNAL):
        return "linf"
    return "sticker" if condition in (*STICKERS, CERTIFIED) else condition
