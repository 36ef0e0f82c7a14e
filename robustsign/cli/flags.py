"""Groups of flags that several commands share, each with the setting that it overrides."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer


@dataclass(frozen=True)
class Flag:
    name: str
    type: Any
    setting: str | None  # as section.key; None for a flag that is no setting
    help: str
    metavar: str | None = None

    @property
    def parameter(self) -> str:
        return f"flag_{self.name.strip('-').replace('-', '_')}"

    def annotation(self, panel: str) -> Any:
        option = typer.Option(
            self.name, help=self.help, metavar=self.metavar, rich_help_panel=panel, show_default=False
        )
        return Annotated[self.type | None, option]


Group = tuple[str, tuple[Flag, ...]]

COMMON: Group = (
    "Everywhere",
    (
        Flag("--run", Path, None, "The run folder (default: runs/default).", "DIR"),
        Flag("--profile", str, "profile", "quick (default), standard or paper.", "NAME"),
        Flag("--seed", int, "seed", "The seed of all randomness (default: 0).", "N"),
        Flag("--device", str, "device", "cpu or cuda (default: a GPU if there is one).", "NAME"),
        Flag("--config", Path, None, "A TOML file of settings. Flags override it.", "FILE"),
        Flag("--workers", int, "workers", "Processes that render or train (default: one per core).", "N"),
        Flag("--quiet", bool, None, "Print only results, warnings and errors."),
    ),
)
DATA: Group = (
    "Data",
    (
        Flag(
            "--data",
            str,
            "data.path",
            "A folder, a CSV, npz or benchmark file, gtsrb to download it, or sprites (default: the run's).",
            "PATH",
        ),
        Flag("--crop", str, "data.crop", "none (default), or roi to cut each image to its ROI.", "HOW"),
        Flag("--skip-bad", bool, "data.skip_bad", "Leave out unreadable and missing images, and count them."),
        Flag("--variant", str, "data.variant", "coloured or oval, for dSprites and sprites.", "NAME"),
    ),
)
RULES: Group = ("KEMLP", (Flag("--rules", str, "kemlp.rules", "A TOML file of rules for your own classes.", "FILE"),))
METHOD: Group = (
    "Encoder",
    (
        Flag(
            "--method",
            str,
            "encoder.method",
            "filter-vae (default), filter-vae-indexed, filter-vae-hardened, beta-vae-h, beta-vae-b, factor-vae, "
            "beta-tcvae, control-vae, ada-gvae, ada-ml-vae, sw-vae, bf-vae-0, bf-vae-1, bf-vae-2, rf-vae "
            "or factor-vae-mog.",
            "NAME",
        ),
        Flag(
            "--latents",
            str,
            "heads.latents",
            "What the heads read: factors (default: one latent each), relevant (by KL) or learned (by indicator).",
            "RULE",
        ),
    ),
)
SCENE: Group = (
    "Scene",
    (
        Flag("--scene", str, "render.scene", "studio (default) or street. The flags below mean street.", "NAME"),
        Flag("--train-scenes", int, "render.train_scenes", "Each scene has each sign once (default: 700).", "N"),
        Flag("--val-scenes", int, "render.val_scenes", "Scenes for validation (default: 100).", "N"),
        Flag("--test-scenes", int, "render.test_scenes", "Scenes for testing (default: 200).", "N"),
        Flag("--preset", str, "render.preset", "appendix-f: 35 scenes × 7 rotations × 8 signs.", "NAME"),
        Flag("--signs", str, "render.signs", "Your own artwork: a folder of PNG files, or its TOML file.", "PATH"),
        Flag("--backgrounds", str, "render.backgrounds", "A folder of photos, in place of the scenery.", "DIR"),
    ),
)
CLUSTER: Group = (
    "Cluster",
    (Flag("--scheduler", str, "attack.scheduler", "Run on the Dask cluster at this address.", "ADDRESS"),),
)
REQUIRE: Group = (
    "Requirements",
    (Flag("--require", str, "attack.require", "A TOML file of thresholds. Sets the exit status.", "FILE"),),
)
TRUST: Group = (
    "Your own model",
    (Flag("--trust", bool, None, "Load formats that can run code: .pt2 and TorchScript."),),
)
MODEL: Group = (
    "Your own model",
    (
        Flag("--input-range", int, "model.input_range", "1 (default) or 255: the value of white.", "N"),
        Flag("--resize", str, "model.resize", "bilinear (default) or bicubic.", "HOW"),
        Flag("--image-size", str, "model.image_size", "32, or height by width as 48x32. ONNX files state it.", "SIZE"),
        Flag("--mean", str, "model.mean", "Subtracted per channel, in the input range.", "A,B,C"),
        Flag("--std", str, "model.std", "Divided by per channel, after the mean.", "A,B,C"),
        Flag("--bgr", bool, "model.bgr", "The model wants blue, green, red."),
        Flag("--layout", str, "model.layout", "nchw or nhwc, if the model does not state it.", "NAME"),
        Flag("--classes", str, "model.classes", "A file with the label of each output, or gtsrb or studio.", "FILE"),
        *TRUST[1],
    ),
)
STICKER_SIZE: Group = (
    "Threats",
    (Flag("--sticker-size", int, "attack.sticker_size", "A sticker's side, in the model's pixels (default: 5).", "N"),),
)
ATTACK: Group = (
    "Threats",
    (
        Flag("--suite", str, "attack.suite", "all (default), corruptions, pgd, sticker, audit or certify.", "NAME"),
        Flag("--only", str, "attack.only", "Just these conditions, such as fog,linf_worst.", "A,B"),
        Flag("--attack", list[str], "attack.extra_attacks", "One more attack, such as torchattacks:APGD.", "NAME"),
        Flag("--limit", int, "attack.limit", "A seeded sample of N images, stratified by class.", "N"),
        Flag("--first", int, "attack.first", "The first N test images.", "N"),
        Flag("--batch-size", int, "attack.batch_size", "Images at a time. It changes no outcome.", "N"),
        *CLUSTER[1],
        Flag("--eps", str, "attack.eps", "The budget of adversarial noise (default: 8/255).", "X"),
        Flag("--surrogate", str, "attack.surrogate", "A model to transfer adversarial examples from.", "MODEL"),
        *STICKER_SIZE[1],
        Flag("--sticker-cm", int, "attack.sticker_cm", "Its side on the sign, for sticker_3d (default: 15).", "N"),
        Flag("--sticker-fill", str, "attack.sticker_fill", "Its colours (default: black,white).", "A,B"),
        Flag("--sticker-image", str, "attack.sticker_image", "A picture to use in place of the fills.", "FILE"),
        Flag(
            "--sticker-region", str, "attack.sticker_region", "image (default), or sign for its mask or ROI.", "WHERE"
        ),
        Flag("--severity-table", str, "attack.severity_table", "cifar (default) or imagenet.", "NAME"),
        Flag(
            "--corruption-engine",
            str,
            "attack.corruption_engine",
            "torch (default), or reference for imagecorruptions.",
            "NAME",
        ),
    ),
)
