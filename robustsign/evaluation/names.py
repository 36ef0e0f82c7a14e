"""The names of conditions, and which of them test the same threat."""

from robustsign.attacks.corruptions.tables import NAMES as CORRUPTIONS

LINF = ("pgd_linf", "linf_worst")  # each from the weakest to the strongest
STICKERS = ("sticker", "sticker_optimized")
CONDITIONS = ("clean", *CORRUPTIONS, *LINF, *STICKERS)
LINF_CURVE, STICKER_CURVE = "linf_curve", "sticker_curve"  # the strongest attack at other budgets
EVERY_THREAT = "every_threat"
EXTERNAL = "torchattacks:"


def threat_of(condition: str) -> str:
    if condition in LINF or condition.startswith(EXTERNAL):
        return "linf"
    return "sticker" if condition in (*STICKERS, "sticker_certified") else condition
