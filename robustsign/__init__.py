"""How a traffic sign recogniser holds up under weather, cameras, stickers and adversarial noise."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"
__all__ = [
    "Description",
    "PairedVae",
    "Posterior",
    "Threat",
    "Vae",
    "corrupt",
    "evaluate",
    "load_dataset",
    "load_model",
    "train",
    "verify",
]
_HOMES = {
    "Description": "threats.description",
    "PairedVae": "training.encoders.vae",
    "Posterior": "training.encoders.vae",
    "Vae": "training.encoders.vae",
    "train": "training.encoders.interface",
}  # the other names are in `api`

# In a checkout, sim/, attacks/ and classifiers/ lie beside this package and not inside it.
if not Path(__file__).with_name("attacks").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

if TYPE_CHECKING:
    from robustsign.api import corrupt, evaluate, load_dataset, load_model, verify
    from robustsign.threats.description import Description
    from robustsign.threats.threat import Attack as Threat
    from robustsign.training.encoders.interface import train
    from robustsign.training.encoders.vae import PairedVae, Posterior, Vae


def __getattr__(name: str) -> Any:
    """Load the API on first use, so that the command line starts without torch."""
    if name not in __all__:
        raise AttributeError(f"module 'robustsign' has no attribute {name!r}")
    if name == "Threat":  # the public name of an attack
        return import_module("robustsign.threats.threat").Attack
    return getattr(import_module(f"robustsign.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
