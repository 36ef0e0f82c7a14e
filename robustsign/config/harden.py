"""How `harden` fine-tunes a user's model."""

from typing import Annotated

from pydantic import Field

from robustsign.config.section import Count, Flag, Names, Positive, Section, Share


class HardenSettings(Section):
    against: Annotated[
        Names, Flag("A,B", "The threats to train on, such as linf_worst or shadow,geometry, or patchcleanser")
    ] = []
    steps: Annotated[
        Count | None, Flag("N", "Steps of training (default: 10,000, or down to 2,000 for a large model)")
    ] = None
    learning_rate: Annotated[
        Positive, Flag("X", "The size of a step, as a share of the size of the weights, summed over the layers")
    ] = 0.15
    clean_share: Annotated[
        float, Field(ge=0, le=0.9), Flag("SHARE", "Of each batch, the images that meet no threat")
    ] = 0.2
    most_clean_loss: Annotated[Share, Flag("SHARE", "The clean accuracy that it may give up")] = 0.01
    recrop_share: Share = 0.8  # of the images that meet a threat, those that first get other light and framing
    batch_size: int = Field(default=64, ge=4)
    test_images: Count = 400  # at least, under the threats that it trains on; --limit and --first override it
