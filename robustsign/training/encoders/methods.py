"""Every objective that `train-encoder --method` offers."""

from robustsign.core.errors import unknown
from robustsign.training.encoders import bayes_factor, beta, controller, factor_vae, filter_vae, hardened, weak
from robustsign.training.encoders.vae import Vae

METHODS: dict[str, type[Vae]] = {
    "filter-vae": filter_vae.FilterVae,
    "filter-vae-indexed": filter_vae.IndexedFilterVae,
    "filter-vae-hardened": hardened.HardenedFilterVae,
    "beta-vae-h": beta.BetaVaeH,
    "beta-vae-b": beta.BetaVaeB,
    "factor-vae": factor_vae.FactorVae,
    "beta-tcvae": beta.BetaTcVae,
    "control-vae": controller.ControlVae,
    "ada-gvae": weak.AdaGvae,
    "ada-ml-vae": weak.AdaMlVae,
    "sw-vae": weak.SwVae,
    "bf-vae-0": bayes_factor.BfVae0,
    "bf-vae-1": bayes_factor.BfVae1,
    "bf-vae-2": bayes_factor.BfVae2,
    "rf-vae": bayes_factor.RfVae,
    "factor-vae-mog": factor_vae.MixtureFactorVae,
}


def method_named(name: str) -> type[Vae]:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]
