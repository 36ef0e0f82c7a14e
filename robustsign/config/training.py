"""How our models are trained."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from robustsign.config.section import Caseless, Count, Flag, Positive, Section, Share, Weight, hyphenated, listed


def _name_or_code(value: Any) -> str:
    """Normalise one of our names, which may be typed in any case. Leave a path as it is."""
    text = str(value).strip()
    return text if ":" in text or text.endswith(".py") else hyphenated(text)


def _each_listed(value: Any) -> Any:
    return [name for entry in value for name in listed(str(entry))] if isinstance(value, list) else listed(value)


PartName = Annotated[str, BeforeValidator(_name_or_code)]


class Schedule(Section):
    steps: Count = 1000
    batch_size: int = Field(default=32, ge=4)
    learning_rate: Positive = 2e-3
    review_interval: Count = 100  # steps between entries in the log, and between checks of convergence


class EncoderSettings(Schedule):
    method: Annotated[
        PartName, Flag("NAME", "An objective of docs/studies.md, such as ada-gvae, or your own as FILE.py:NAME")
    ] = "filter-vae"
    # Where it is not given, it is true for signs: see `is_steady` in training/encoders/methods.py.
    steady: Annotated[
        bool | None, Flag("", "Train filter-vae by the steady recipe, also in a run that began without")
    ] = None
    normalise: bool = True  # under that recipe: whether the encoder starts with the normalising layer
    levels: int = Field(default=48, ge=2, le=256)  # of each latent, under that recipe and in filter-vae-wide
    attempts: Count = 8  # the most trainings of those two, each of half the steps
    most_doubt: Share = 0.009  # up to which such a training is kept at once; 0 runs every attempt
    learning_rate: Positive = 3e-3
    encoder_rate: Positive = 0.2  # the encoder's learning rate, as a share of the decoder's
    latents: Annotated[int, Field(ge=3, le=64)] | None = None  # 10, or 32 for data without factors
    decoder: Annotated[Literal["gated", "convolutional"], Caseless] = "gated"
    likelihood: Annotated[Literal["gaussian", "bernoulli"], Caseless] = "gaussian"
    pair_changes: Annotated[Literal["one", "random"], Caseless] = "one"  # how many factors differ in a pair
    pair_share: float = Field(default=0.1, gt=0, le=1)  # pairs per training image
    gate: Annotated[Literal["relative", "paper"], Caseless] = "relative"
    alpha: Weight = 0.2  # the KL from which a latent is relevant
    gamma: Weight = 0.4  # the bound of the swapping filter
    omega: Weight = 0.4  # the weight of the swap error
    swap_ramp: Share = 0.3  # the share of the steps in which ω rises from 0
    kl_start: Positive | None = None  # 2.5 per latent
    kl_target: Positive | None = None  # 11, or 1.5 per latent for data without factors
    kl_ramp: float = Field(default=0.5, gt=0, le=1)  # the share of the steps in which the target moves
    beta_min: Weight = 0.05
    integral_gain: Positive = 0.002
    surplus_cost: Weight = 10  # extra KL weight on latents beyond the number of factors
    beta: Positive | None = None  # 4 in beta-vae-h, 6 in beta-tcvae, and 1 in the Ada methods and sw-vae
    capacity: Positive = 25  # the KL that beta-vae-b ends at
    capacity_weight: Positive = 1000
    tc_weight: Weight = 10  # γ of FactorVAE and of the methods that build on it
    discriminator_width: Count = 256
    sparsity: Weight = 0.1  # η of bf-vae-0, and η_S of bf-vae-2 and rf-vae
    decision: Weight = 0.1  # their η_H
    components: Count = 10  # of the prior of factor-vae-mog


class HeadSettings(Schedule):
    head: Annotated[
        list[PartName],
        BeforeValidator(_each_listed),
        Flag("NAME", "A head to fit, or your own as FILE.py:NAME. Repeat it for several", repeatable=True),
    ] = Field(default=["spn", "mlp", "linear"], min_length=1)
    batch_size: int = Field(default=256, ge=4)
    learning_rate: Positive = 1e-2
    latents: Annotated[
        Literal["factors", "relevant", "learned"],
        Caseless,
        Flag("RULE", "What the heads read: factors (one latent each), relevant (by KL) or learned (by indicator)"),
    ] = "factors"
    spn_smallest_slice: int = Field(default=30, ge=2)  # of rows that LearnSPN still splits


class BaselineSettings(Schedule):
    width: Count = 8
    normalise: bool = True  # whether the network starts with the normalising layer, as Filter-VAE does
    optimiser: Annotated[Literal["adam", "sgd", "muon"], Caseless] = "adam"
    attack_steps: Count = 2  # of the attack that it trains on
    clean_steps: int = Field(default=100, ge=0)  # before KEMLP and FSR meet that attack; at most a quarter of the steps
    clean_share: float = Field(default=0, ge=0, le=0.75)  # of each batch of KEMLP and FSR, left without that attack
    until_converged: bool = True  # stop early once validation accuracy under that attack is perfect


class FsrSettings(BaselineSettings):
    width: int = Field(default=8, ge=8)  # with fewer channels, oneDNN's gradient of a strided 1×1 convolution crashes


class KemlpSettings(BaselineSettings):
    rules: Annotated[str | None, Flag("FILE", "A TOML file of rules for your own classes")] = None
    distrust: Share = 0.5  # β: the share of main votes that are randomised when rule weights are fitted
    sticker_candidates: Count = 4  # positions that DOA compares
    sticker_side: int = Field(default=7, ge=1, le=32)  # of DOA's stickers, as in the authors' code
    original_layers: bool = False  # the authors' dropout, and their ReLU after the stem
    robust_sensors: bool = True  # train the sensors, and fit the rules' weights, under attack too


class RobustTrainingSettings(BaselineSettings):
    """The section [hardening]: how filter-vae-hardened and cnn-hardened are trained. [harden] is for a user's model."""

    batch_size: int = Field(default=48, ge=4)
    learning_rate: Positive = 4e-3
    width: Count = 16
    until_converged: bool = False
    network: Annotated[Literal["plain", "strided"], Caseless] = "plain"
    rephotograph: bool = False  # vary the light, background and framing of every image, in place of the varied half
    refilter_share: Share = 0.6  # of the varied half of a batch
    noise_share: Share = 1 / 3  # of a batch; with the next two, at most 1
    sticker_share: Share = 1 / 3
    mask_share: Share = 1 / 4
    noise_levels: Positive = 10
    noise_per_contrast: Positive | None = None  # the most noise, as a share of the deviation of a dull photo's sign
    sticker_side: int = Field(default=6, ge=1, le=32)
    mask_candidates: Count = 3
    masks_per_side: int = Field(default=6, ge=2, le=14)  # more are smaller, and cost far more passes

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if self.noise_share + self.sticker_share + self.mask_share > 1 + 1e-9:
            raise ValueError("noise_share, sticker_share and mask_share add up to more than 1")
        return self


class SpeedSettings(Section):
    """For training. Whether they help depends on the hardware."""

    mixed_precision: bool = False
    compile: bool = False
