"""From settings to the threats that run."""

from robustsign.config.attack import AttackSettings
from robustsign.threats.catalogue import Catalogue
from robustsign.threats.threat import Request, Threat


def conditions_for(settings: AttackSettings) -> list[Threat]:
    """What these settings would run on any model. Raises for settings that are wrong."""
    return Catalogue(settings).planned(Request(settings))
