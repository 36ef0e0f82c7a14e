"""The `handout` command, and the grading of its answers by `attack` and `verify`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from robustsign.cli.context import Context
from robustsign.cli.reporting import present
from robustsign.cli.terminal import say
from robustsign.config.loading import flags_in
from robustsign.config.settings import Settings
from robustsign.core.errors import InputError, some
from robustsign.evaluation.handouts.answers import read_answers
from robustsign.evaluation.handouts.grading import graded
from robustsign.evaluation.handouts.handout import Handout, plan_for_rig
from robustsign.evaluation.handouts.writing import TABLE, write_handout
from robustsign.evaluation.sequential import for_verifying
from robustsign.results.files import save_results
from robustsign.results.ownership import RESULT_FILES, refuse_to_replace

# What may differ between a handout and its grading, as it changes no picture.
_FREE = {"data": ("path", "annotations"), "attack": ("require", "frames_per_sign"), "model": ("classes",)}


def handout(context: Context, output: Path) -> None:
    settings = context.settings.model_copy(update={"data": context.data_settings()})
    attack = settings.attack
    only_required = bool(attack.require) and not attack.only and "suite" not in attack.model_fields_set
    settings = for_verifying(settings) if only_required else settings
    with context.run.locked():
        dataset = context.dataset(settings.data)
        plan = plan_for_rig(dataset, _from_anywhere(settings), only_required, flags_in(context.overrides))
        made = Handout.of(plan, only_required, context.run.folder)
        write_handout(made, plan, output)
    if beyond := dict.fromkeys(figure.threat.name for figure in plan.figures if not figure.can_run):
        say(f"Left out, as an attack must ask about pictures of its own: {some(beyond, 10)}.")
    say(f"Wrote {len(made.pictures):,} pictures to {output}. Hand over that folder, and keep the run to yourself.")
    say(f"In {output / TABLE}, fill in each picture's class by its id or name, or none. Then grade it with:")
    command = "verify" if only_required else "attack"
    say("  " + shlex.join(["robustsign", command, "--run", str(context.run.folder), "--answers", str(output / TABLE)]))


def _from_anywhere(settings: Settings) -> Settings:
    """Name the files in full, as the grading may start in another folder."""

    def in_full(name: object) -> object:
        return str(Path(name).resolve()) if isinstance(name, str) and Path(name).exists() else name

    changed = {}
    for name, keys in _FREE.items():
        section = getattr(settings, name)
        changed[name] = section.model_copy(update={key: in_full(getattr(section, key)) for key in keys})
    return settings.model_copy(update=changed)


def grade(context: Context, table: Path, models: Sequence[str], needs_requirements: bool) -> int:
    if models:
        raise InputError("--answers takes the place of a model. Leave out --model, or test it in a run of its own.")
    folder = context.run.folder
    answers = read_answers(table, folder)
    require = context.settings.attack.require
    settings = _settings_of(answers.handout, context)
    if needs_requirements and not (require or settings.attack.require):
        raise InputError("verify needs a file of requirements, and this handout has none. Give it with --require.")
    refuse_to_replace(folder, RESULT_FILES, bool(require or settings.attack.require))
    with context.run.locked():
        results = graded(answers, context.dataset(settings.data), settings, require)
        results.info["command"] = context.command
        save_results(results, folder)
        return present(results, folder)


def _settings_of(handout: Handout, context: Context) -> Settings:
    """Return the handout's settings with those that the command may change. Any other flag must agree with them."""
    sections = {}
    for name, free in _FREE.items():
        fixed = getattr(handout.settings, name)
        given = getattr(context.settings, name)
        flagged = [key for key, value in context.overrides.get(name, {}).items() if value is not None]
        for key in (key for key in flagged if key not in free):
            field = "tested_classes" if key == "class" else key
            if getattr(given, field) != getattr(fixed, field):
                raise InputError(f"The handout was made with another --{key.replace('_', '-')}. Leave that flag out.")
        sections[name] = fixed.model_copy(update={key: getattr(given, key) for key in free if getattr(given, key)})
    sections["attack"] = sections["attack"].model_copy(update={"require": handout.requirements})
    return handout.settings.model_copy(update=sections)
