"""Refuses a flag that cannot act, as its user would believe that it had. A config file may hold any setting."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from robustsign.config.attack import AttackSettings
from robustsign.config.model import ModelSettings
from robustsign.core.errors import InputError, some
from robustsign.models.model import Detector, Model
from robustsign.threats.description import Description, settings_in_use


def refuse_idle_flags(
    flags: Collection[str],
    settings: AttackSettings,
    threats: Mapping[str, Description],
    running: Iterable[str],
    models: Sequence[Model],
    has_video: bool = True,
) -> None:
    """`flags` are the settings that were given as flags or arguments, and `running` names the threats that run."""
    reasons = dict(_of_threats(threats, running)) | dict(_of_sampling(settings)) | dict(_of_models(models))
    if not has_video:
        reasons.setdefault("phantom_seconds", "without a video, a phantom is shown in one frame")
    if any(model.is_defended for model in models):
        reasons.pop("sticker_size", None)  # it lays out PatchCleanser's masks
    setting = min(reasons.keys() & flags, default=None)
    if setting:
        raise InputError(f"--{setting.replace('_', '-')} would have no effect: {reasons[setting]}. Leave it out.")


def _of_threats(threats: Mapping[str, Description], running: Iterable[str]) -> Iterator[tuple[str, str]]:
    used = settings_in_use(threats, running)
    offered = [threat for threat in threats.values() if threat.is_offered]
    for setting in {setting for threat in offered for setting in threat.all_settings} - used - {"decision"}:
        users = some((threat.name for threat in offered if setting in threat.all_settings), 3)
        yield setting, f"it is for {users}, and no such threat runs here"


def _of_sampling(settings: AttackSettings) -> Iterator[tuple[str, str]]:
    if settings.limit or settings.first:
        for setting in ("corruption_images", "linf_images", "sticker_images", "view_images"):
            yield setting, "--limit and --first set every sample"
    if settings.sticker_image:
        yield "sticker_fill", "--sticker-image takes the place of the fills"


def _of_models(models: Sequence[Model]) -> Iterator[tuple[str, str]]:
    if all(model.is_ours for model in models):
        for setting in ModelSettings.model_fields:
            yield setting, "it describes a model of your own, and robustsign trained these"
        return
    parts = [part for model in models for part in model.parts]
    detectors = [model for model in models if isinstance(model, Detector)]
    if not any(part.card.get("preprocessing", {}).get("equalise") == "clahe" for part in parts):
        yield from dict.fromkeys(("clahe_clip", "clahe_tiles"), "it needs --equalise clahe").items()
    if not any(part.framing.fit == "letterbox" for part in parts):
        yield "letterbox_level", "it needs --fit letterbox"
    if not any(model.is_served for model in models):
        yield "server_timeout", "no model here is behind a server"
    if not any(detector.stages for detector in detectors):
        yield "crop_margin", "it needs --classifier"
    if not any(detector.pipeline.most_overlap for detector in detectors):
        yield "nms_overlap", "no model here leaves NMS to robustsign"
    if detectors:
        yield "sticker_region", "on a frame, a sticker always lies in the sign's box"
