"""Every setting with its default. A profile, then a config file, then flags override them."""

from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from robustsign.text import name_key

MAX_INPUT_SIDE = 1024
_STREET_SETTINGS = {"train_scenes", "val_scenes", "test_scenes", "preset", "signs", "backgrounds"}


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _hyphenated(value: Any) -> str:
    return name_key(value).replace("_", "-")


def listed(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [value] if isinstance(value, int | float) else value


def _fraction(value: Any) -> Any:
    try:
        return float(Fraction(value.replace(" ", ""))) if isinstance(value, str) else value
    except (ValueError, ZeroDivisionError):
        raise ValueError("should be a number or a fraction, such as 8/255") from None


def _size(value: Any) -> Any:
    sides = listed(value.lower().replace("x", ",") if isinstance(value, str) else value)
    return [*sides, *sides] if isinstance(sides, list | tuple) and len(sides) == 1 else sides


Caseless = BeforeValidator(_lower)
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Names = Annotated[list[str], BeforeValidator(listed)]
Side = Annotated[int, Field(ge=1, le=MAX_INPUT_SIDE)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class RenderSettings(Section):
    scene: Annotated[Literal["studio", "street"], Caseless] | None = None  # studio, unless a street setting is given
    size: Annotated[int, Field(ge=32, le=512)] | None = None  # 128 in the studio, 96 in streets
    colours: int = Field(default=10, ge=2, le=10)
    angles: int = Field(default=100, ge=10, le=1000, multiple_of=10)  # cut into ten blocks for the split
    train_scenes: int = Field(default=700, ge=0)
    val_scenes: int = Field(default=100, ge=0)
    test_scenes: int = Field(default=200, ge=0)
    preset: Annotated[Literal["appendix-f"], BeforeValidator(_hyphenated)] | None = None
    signs: str | None = None
    backgrounds: str | None = None

    @property
    def is_street(self) -> bool:
        return self.scene == "street" or bool(self.model_fields_set & _STREET_SETTINGS)

    @property
    def side(self) -> int:
        return self.size or (96 if self.is_street else 128)

    @model_validator(mode="after")
    def _is_one_scene(self) -> Self:
        if self.scene == "studio" and self.is_street:
            raise ValueError(f"{', '.join(sorted(self.model_fields_set & _STREET_SETTINGS))} needs the street scene")
        if self.preset and any(name.endswith("_scenes") for name in self.model_fields_set):
            raise ValueError("a preset has its own number of scenes")
        return self


class DataSettings(Section):
    path: str | None = None
    crop: Annotated[Literal["none", "roi"], Caseless] = "none"
    skip_bad: bool = False
    variant: Annotated[Literal["coloured", "oval"], Caseless] | None = None  # of dSprites or our sprites
    training_size: Literal[32, 64] | None = None  # of our own models: 64 for renders and 32 for photos


class Schedule(Section):
    steps: Count = 1000
    batch_size: int = Field(default=32, ge=4)
    learning_rate: Positive = 2e-3
    review_interval: Count = 100  # steps between entries in the log, and between checks of convergence


class EncoderSettings(Schedule):
    method: Annotated[str, BeforeValidator(_hyphenated)] = "filter-vae"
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

    @property
    def is_hardened(self) -> bool:
        return self.method.endswith("-hardened")


class HeadSettings(Schedule):
    batch_size: int = Field(default=256, ge=4)
    learning_rate: Positive = 1e-2
    latents: Annotated[Literal["factors", "relevant", "learned"], Caseless] = "factors"
    spn_smallest_slice: int = Field(default=30, ge=2)  # of rows that LearnSPN still splits


class BaselineSettings(Schedule):
    width: Count = 8
    optimiser: Annotated[Literal["adam", "sgd"], Caseless] = "adam"
    attack_steps: Count = 2  # of the attack that it trains on
    until_converged: bool = True  # stop early once validation accuracy under that attack is perfect


class FsrSettings(BaselineSettings):
    width: int = Field(default=8, ge=8)  # with fewer channels, oneDNN's gradient of a strided 1×1 convolution crashes


class KemlpSettings(BaselineSettings):
    rules: str | None = None
    distrust: Share = 0.5  # β: the share of main votes that are randomised when rule weights are fitted
    sticker_candidates: Count = 4  # positions that DOA compares


class HardeningSettings(BaselineSettings):
    """The one recipe of filter-vae-hardened and cnn-hardened."""

    batch_size: int = Field(default=48, ge=4)
    learning_rate: Positive = 4e-3
    width: Count = 16
    until_converged: bool = False
    refilter_share: Share = 0.6  # of the varied half of a batch
    noise_share: Share = 1 / 3  # of a batch; with the next two, at most 1
    sticker_share: Share = 1 / 3
    mask_share: Share = 1 / 4
    noise_levels: Positive = 10
    sticker_side: int = Field(default=6, ge=1, le=32)
    mask_candidates: Count = 3
    masks_per_side: int = Field(default=6, ge=2, le=14)  # more are smaller, and cost far more passes

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if self.noise_share + self.sticker_share + self.mask_share > 1 + 1e-9:
            raise ValueError("noise_share, sticker_share and mask_share add up to more than 1")
        return self


class AttackSettings(Section):
    suite: Annotated[Literal["corruptions", "pgd", "sticker", "all", "audit", "certify"], Caseless] = "all"
    only: Names = []
    extra_attacks: Names = []
    limit: Count | None = None
    first: Count | None = None
    corruption_images: Count | None = None  # None takes the whole test split
    linf_images: Count | None = None  # also for certificates
    sticker_images: Count | None = None
    view_images: Count | None = None  # for sticker_3d
    map_images: int = Field(default=8, ge=0)  # on which the sticker search maps every position
    batch_size: Count | None = None
    severity_table: Annotated[Literal["cifar", "imagenet"], Caseless] | None = None
    corruption_engine: Annotated[Literal["torch", "reference"], Caseless] = "torch"
    eps: Annotated[Share, BeforeValidator(_fraction)] = 8 / 255
    pgd_steps: Count = 40
    effort: Positive = 1  # scales the steps, queries and views of linf_worst and sticker_3d
    curves: bool = True  # in an audit: accuracy at other values of ε and other sticker sizes
    surrogate: str | None = None
    sticker_size: int = Field(default=5, ge=0)
    sticker_cm: int = Field(default=15, ge=1, le=300)  # the side of sticker_3d
    sticker_fill: Names = Field(default=["black", "white"], min_length=1)
    sticker_image: str | None = None
    sticker_region: Annotated[Literal["image", "sign"], Caseless] = "image"
    require: str | None = None
    scheduler: str | None = None


class ModelSettings(Section):
    """How a user's model wants its input."""

    input_range: Literal[1, 255] | None = None  # 1, or 255 for a graph that takes bytes
    resize: Annotated[Literal["bilinear", "bicubic"], Caseless] = "bilinear"
    image_size: Annotated[tuple[Side, Side], BeforeValidator(_size)] | None = None
    mean: Annotated[list[float], BeforeValidator(listed)] = [0]
    std: Annotated[list[Positive], BeforeValidator(listed)] = [1]
    bgr: bool = False
    layout: Annotated[Literal["nchw", "nhwc"], Caseless] | None = None
    classes: str | list[str] | None = None


class SpeedSettings(Section):
    """For training. Whether they help depends on the hardware."""

    mixed_precision: bool = False
    compile: bool = False


class Settings(Section):
    profile: str = "quick"
    seed: int = Field(default=0, ge=0, lt=2**32)
    device: Annotated[str, Caseless] = "auto"
    workers: Count | None = None  # processes that render or train side by side; one per core
    render: RenderSettings = RenderSettings()
    data: DataSettings = DataSettings()
    encoder: EncoderSettings = EncoderSettings()
    heads: HeadSettings = HeadSettings()
    cnn: BaselineSettings = BaselineSettings()
    kemlp: KemlpSettings = KemlpSettings()
    fsr: FsrSettings = FsrSettings()
    hardening: HardeningSettings = HardeningSettings()
    speed: SpeedSettings = SpeedSettings()
    attack: AttackSettings = AttackSettings()
    model: ModelSettings = ModelSettings()
