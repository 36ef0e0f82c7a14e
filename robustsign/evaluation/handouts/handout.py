"""What a handout holds. The run keeps that to itself, so that the rig's side learns no picture's class or condition."""

import secrets
from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from robustsign.attacks.target import Target
from robustsign.config.settings import Settings
from robustsign.core import storage
from robustsign.core.errors import InputError, RunError
from robustsign.data.classes import read_classes
from robustsign.data.dataset import Dataset
from robustsign.data.photos.framing import Framing
from robustsign.evaluation import sequential
from robustsign.evaluation.plan import Plan, PlannedFigure
from robustsign.evaluation.planning.planner import make_plan
from robustsign.models.card import RIG, Card
from robustsign.models.model import Classifier

_RECORD = "handout.json"
_KEPT_SETTINGS = {"seed", "profile", "data", "attack", "model"}
_MOST_PICTURES = 1_000_000  # the rows of a spreadsheet
_REPEATED_ONE_IN = 50
_FEWEST_REPEATS = 8


class Picture(NamedTuple):
    condition: str
    severity: int
    image: int  # its position in the dataset


@dataclass(frozen=True)
class Handout:
    id: str  # starts the name of each of its files
    recipe: str  # a digest of all that its pictures depend on
    data_sha256: str
    settings: Settings
    only_required: bool
    pictures: dict[str, Picture]  # by the file's name. A picture that is repeated has a second name, further on
    folder: Path  # within the run

    @classmethod
    def stored_in(cls, run: Path) -> Iterator["Handout"]:
        for path in sorted(run.glob(f"handouts/*/{_RECORD}")):
            content = storage.read_json(path, "handout")
            settings = Settings.model_validate(content.pop("settings"))
            pictures = {name: Picture(*picture) for name, picture in content.pop("pictures").items()}
            yield cls(**content, settings=settings, pictures=pictures, folder=path.parent)

    @classmethod
    def of(cls, plan: Plan, only_required: bool, run: Path) -> "Handout":
        """Return the run's handout for this plan, or else a new one that is not stored yet."""
        pictures = list(dict.fromkeys(one for figure in plan.all_figures for one in pictures_of(figure)))
        if len(pictures) > _MOST_PICTURES:
            raise InputError(f"That would be {len(pictures):,} pictures, over the limit of a million. Give a --limit.")
        rig = plan.subjects[0].model
        threats = [repr(figure.threat) for figure in plan.all_figures if figure.can_run]
        required = plan.requirements_file and plan.requirements_file["sha256"]
        recipe = storage.digest([plan.dataset.digest, plan.settings.seed, rig.digest, threats, required, pictures])
        if stored := next((handout for handout in cls.stored_in(run) if handout.recipe == recipe), None):
            return stored
        repeats = max(_FEWEST_REPEATS, len(pictures) // _REPEATED_ONE_IN)
        pictures += [pictures[row] for row in np.random.default_rng().permutation(len(pictures))[:repeats]]
        handout_id = f"h{secrets.token_hex(3)}"
        named = {f"{handout_id}-{secrets.token_hex(8)}.png": picture for picture in pictures}
        folder = run / "handouts" / handout_id
        return cls(handout_id, recipe, plan.dataset.digest, plan.settings, only_required, named, folder)

    def store(self) -> None:
        """Keep it with a copy of the requirements, as the answers may come weeks later."""
        if self.folder.exists():
            return
        with storage.atomically(self.folder) as staging:
            if require := self.settings.attack.require:
                storage.write_bytes(staging / Path(require).name, Path(require).read_bytes())
            content = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "folder"}
            settings = self.settings.model_dump(mode="json", by_alias=True, include=_KEPT_SETTINGS)
            storage.write_json(staging / _RECORD, "handout", content | {"settings": settings})

    @property
    def requirements(self) -> str | None:
        """The path of its copy of them."""
        require = self.settings.attack.require
        return require and str(self.folder / Path(require).name)


def pictures_of(figure: PlannedFigure) -> list[Picture]:
    images = figure.images.tolist() if figure.can_run else []
    return [Picture(figure.threat.name, figure.threat.severity, image) for image in images]


def plan_for_rig(
    dataset: Dataset,
    settings: Settings,
    only_required: bool,
    flags: Collection[str] = (),
    table: Path | None = None,
    highest_id: int = 0,
) -> Plan:
    """`table` holds the rig's answers once there are any, and `highest_id` is the highest class among them."""
    card = Card(source=str(table or ""), sha256=storage.file_digest(table) if table else None, format=RIG)
    rig = _rig(dataset, settings, highest_id, card)
    plan = make_plan([rig], dataset, settings, only_required=only_required, flags=flags)
    return sequential.last_look(plan) if only_required else plan  # nobody can ask a rig for more


def _rig(dataset: Dataset, settings: Settings, highest_id: int, card: Card) -> Classifier:
    given = settings.model
    size = given.image_size or dataset.size
    if not size:
        raise InputError("Say what size of picture the rig takes, with --image-size, such as 32 or 48x32.")
    of_data = None if dataset.class_ids else list(dataset.class_names)
    names, ids = read_classes(given.classes) if given.classes else (of_data, None)
    framing = Framing(**{field.name: getattr(given, field.name) for field in fields(Framing)})
    return Classifier(
        name="rig",
        target=Target(_cannot_be_asked, size),
        outputs=len(names) if names else 1 + max(highest_id, len(dataset.names_by_id) - 1, *dataset.class_ids or ()),
        digest=storage.digest([size, str(framing), card["sha256"]]),
        device=torch.device("cpu"),
        card=card,
        class_names=names,
        class_ids=ids,
        framing=framing,
    )


def _cannot_be_asked(images: Tensor) -> NoReturn:
    raise RunError("a rig answers only the pictures of its handout")
