"""How conditions and numbers are put for a reader who knows no machine learning."""

from collections.abc import Sequence
from math import ceil, floor

from robustsign.results import names
from robustsign.results.results import AccuracyFigure

# A title and one line for each condition. {n} stands for the attack's budget.
_CONDITIONS = {
    "clean": ("Clean images", "The test images as they are."),
    "gaussian_noise": ("Sensor noise", "Grain, as from a camera at high gain."),
    "shot_noise": ("Low-light noise", "Grain from too little light on the sensor."),
    "impulse_noise": ("Faulty pixels", "Scattered pixels stuck at an extreme."),
    "defocus_blur": ("Out of focus", "The lens is focused at the wrong distance."),
    "glass_blur": ("Rough glass", "Seen through a scratched or wet pane."),
    "motion_blur": ("Motion blur", "The camera moves sideways during the exposure."),
    "zoom_blur": ("Approach blur", "The camera moves towards the sign during the exposure."),
    "snow": ("Snow", "Falling flakes and a whitened scene."),
    "frost": ("Frost", "Ice crystals on the lens or windscreen."),
    "fog": ("Fog", "Uneven haze that washes out the sign."),
    "brightness": ("Glare", "The image is overexposed."),
    "contrast": ("Low contrast", "Light and dark lie close together, as at dusk."),
    "elastic_transform": ("Warping", "Small distortions, as through heat haze or water."),
    "pixelate": ("Low resolution", "The sign is far away or the camera is coarse."),
    "jpeg_compression": ("Compression", "Block artefacts from video or JPEG coding."),
    "pgd_linf": (
        "Crafted noise, basic attack",
        "An attacker shifts each pixel by up to {n} of 255 levels, using the usual textbook method.",
    ),
    "linf_worst": (
        "Crafted noise, strongest attack",
        "An attacker shifts each pixel by up to {n} of 255 levels, trying many methods in turn.",
    ),
    "sticker": ("Plain sticker", "A fixed {n}×{n} pixel sticker, placed wherever it does most harm."),
    "sticker_optimized": (
        "Crafted sticker",
        "A {n}×{n} pixel sticker whose place and pattern are both chosen to do harm.",
    ),
    "sticker_certified": ("Any sticker, certified", "Proof that no {n}×{n} pixel sticker can change the answer."),
    names.STICKER_3D: (
        "Sticker on the sign",
        "One crafted sticker of {n}×{n} cm per class, which stays on the sign across viewpoints and light.",
    ),
    names.STICKER_3D_RANDOM: ("The same, placed at random", "That {n}×{n} cm sticker, anywhere on the sign by chance."),
    names.LINF_CURVE: ("Crafted noise", "The strongest attack, at {n} of 255 levels."),
    names.STICKER_CURVE: ("Crafted sticker", "The crafted sticker, at {n}×{n} pixels."),
    names.EVERY_THREAT: ("Every threat", "Images that were read correctly under all of the above, at every severity."),
}
_EXTERNAL = ("Crafted noise, {name}", "The attack {name} of the torchattacks library, held to {n} of 255 levels.")
BOUNDS = {"measured": "measured", "upper": "upper bound", "lower": "certified"}
NEVER_TESTED = (
    "stickers, paint or damage on real signs",
    "real weather and light: the corruptions are simulated",
    "failures to find the sign in the scene, and signs of other classes",
    "attacks on the training data or the software",
)


def title(condition: str) -> str:
    return _CONDITIONS.get(condition, _EXTERNAL)[0].format(name=condition.removeprefix(names.EXTERNAL))


def explanation(figure: AccuracyFigure) -> str:
    line = _CONDITIONS.get(figure.condition, _EXTERNAL)[1]
    severity = f" Severity {figure.severity}." if figure.condition in names.CORRUPTIONS else ""
    return line.format(n=figure.severity, name=figure.condition.removeprefix(names.EXTERNAL)) + severity


def percent(share: float) -> str:
    """Never rounds to 100% or to 0% what is not."""
    return f"{100 * (min(max(share, 0.001), 0.999) if 0 < share < 1 else share):.1f}%".replace("100.0", "100")


def span(interval: Sequence[float]) -> str:
    """Rounded outwards."""
    return f"{floor(1000 * interval[0]) / 10:g}–{ceil(1000 * interval[1]) / 10:g}"
