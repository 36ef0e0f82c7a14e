"""How a traffic sign recogniser holds up under weather, cameras, stickers and adversarial noise."""

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robustsign.moved import MovedModules

__version__ = "0.2.0"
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
# Where each name is, unless that is `api`.
_MODULES = {"Description": "threats.description", "Threat": "threats.threat", "train": "training.encoders.interface"}
_MODULES |= dict.fromkeys(("PairedVae", "Posterior", "Vae"), "training.encoders.vae")

# In a checkout, sim/, attacks/ and classifiers/ lie beside this package and not inside it.
if not Path(__file__).with_name("attacks").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

sys.meta_path.insert(0, MovedModules)

if TYPE_CHECKING:
    from robustsign.api import corrupt, evaluate, load_dataset, load_model, verify
    from robustsign.threats.description import Description
    from robustsign.threats.threat import Threat
    from robustsign.training.encoders.interface import train
    from robustsign.training.encoders.vae import PairedVae, Posterior, Vae


def __getattr__(name: str) -> Any:
    """Load the API on first use, so that the command line starts without torch."""
    if name not in __all__:
        raise AttributeError(f"module 'robustsign' has no attribute {name!r}")
    return getattr(import_module(f"robustsign.{_MODULES.get(name, 'api')}"), name)
