"""The `threats` command, which lists the conditions."""

from robustsign.cli.context import Context
from robustsign.cli.terminal import print_table, say
from robustsign.threats.catalogue import Catalogue
from robustsign.threats.threat import Attack, BaseThreat, Corruption


def list_threats(context: Context) -> None:
    settings = context.settings.attack
    catalogue = Catalogue(settings)
    described = catalogue.descriptions(settings)
    rows = []
    for threat in (threat for threat in catalogue.threats.values() if threat.about.is_offered):
        about = described[threat.name]
        strength = about.strength(about.default_severity)
        rows.append((threat.name, about.title, strength, ", ".join(threat.suites), _runs_on(threat)))
    print_table(("condition", "what it is", "usual strength, with its unit", "suites", "runs on"), rows)
    say("Name conditions with --only or in a requirement, and join them with +, as in night+rain.")
    say("A rig is a system that answers a handout. Gradients need the model's file.")


def _runs_on(threat: BaseThreat) -> str:
    kinds = {"classifiers": threat.on_crops, "detectors": threat.on_frames}
    kinds["rigs"] = threat.on_crops and isinstance(threat, Corruption)
    needs = {"with gradients": isinstance(threat, Attack) and threat.needs_gradients}
    needs["with --decision"] = "decision" in threat.about.settings
    return ", ".join(words for words, holds in (kinds | needs).items() if holds)
