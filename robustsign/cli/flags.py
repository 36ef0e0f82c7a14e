"""The flags that several commands share. Most come from the settings that carry a `Flag`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from robustsign.config.attack import AttackSettings
from robustsign.config.drive import DriveSettings
from robustsign.config.road import RoadSettings
from robustsign.config.section import Flag
from robustsign.config.settings import Settings


@dataclass(frozen=True)
class Option:
    name: str
    type: Any
    panel: str
    help: str
    value: str = ""
    setting: str | None = None  # as section.key; None for a flag that is no setting

    @property
    def parameter(self) -> str:
        return f"flag_{self.name.strip('-').replace('-', '_')}"

    def annotation(self) -> Any:
        option = typer.Option(
            self.name, help=self.help, metavar=self.value or None, rich_help_panel=self.panel, show_default=False
        )
        return Annotated[self.type | None, option]


def options(panel: str, section: str = "", only: Sequence[str] = ()) -> list[Option]:
    """Return the flags of one section of the settings."""
    defaults = getattr(Settings(), section) if section else Settings()
    found = []
    for key, field in type(defaults).model_fields.items():
        for flag in field.metadata:
            if isinstance(flag, Flag) and (key in only or not only):
                name = "--" + (flag.name or key).replace("_", "-")
                kind = list[str] if flag.repeatable else {"": bool, "N": int}.get(flag.value, str)
                text = _with_default(flag.help, getattr(defaults, key))
                found.append(Option(name, kind, panel, text, flag.value, f"{section}.{field.alias or key}".lstrip(".")))
    return found


def _with_default(text: str, default: Any) -> str:
    if default is None or default is False or default == []:
        return f"{text}."
    values = default if isinstance(default, list) else [default]
    return f"{text} (default: {','.join(f'{v:.3g}' if isinstance(v, float) else str(v) for v in values)})."


DEFAULT_RUN = Path("runs/default")
COMMON = [
    Option("--run", Path, "Everywhere", f"The run folder (default: {DEFAULT_RUN}).", "DIR"),
    *options("Everywhere"),
    Option("--config", Path, "Everywhere", "A TOML file of settings. Flags override it.", "FILE"),
    Option("--quiet", bool, "Everywhere", "Print only results, warnings and errors."),
]
DATA = options("Data", "data")
SCENE = options("Scene", "render")
RULES = options("KEMLP", "kemlp")
METHOD = options("Encoder", "encoder") + options("Encoder", "heads")
_ROAD = list(RoadSettings.model_fields)
_DRIVE = list(DriveSettings.model_fields)
ATTACK = [
    *options("Threats", "attack", [key for key in AttackSettings.model_fields if key not in _ROAD + _DRIVE]),
    *options("Threats on the road", "attack", _ROAD),
    *options("On a drive", "attack", _DRIVE),
]
CLUSTER = options("Cluster", "attack", ["scheduler"])
REQUIRE = options("Requirements", "attack", ["require", "frames_per_sign"])
# verify chooses the threats, the severities, the classes and the samples itself.
VERIFY = [flag for flag in ATTACK if flag.name not in ("--only", "--severity", "--class")]
VERIFY = [flag for flag in VERIFY if not flag.name.endswith("-images")]
HARDEN = options("Hardening", "harden")
# harden compares before and after on all classes, and gives no verdict.
HARDEN += [flag for flag in ATTACK if flag.name not in ("--require", "--class", "--surrogate")]
THREAT = options("Threats", "attack", ["threat"])
STICKER_SIZE = options("Threats", "attack", ["sticker_size"])
DECISION = options("Video", "attack", ["decision"])
TRUST = [Option("--trust", bool, "Your own model", "Load formats that can run code: .pt2 and TorchScript.")]
MODEL = options("Your own model", "model") + TRUST
HANDOUT = [flag for flag in ATTACK if flag.name not in ("--attack", "--surrogate", "--scheduler", "--queries")]
HANDOUT += options("The rig", "model", ["image_size", "resize", "fit", "center_share", "letterbox_level", "classes"])
REPLAY = options("To run a bundle's sample again", "data", ["path", "annotations"])
REPLAY += options("Your own model", "model", ["classifier"])
