"""How a photo of any size becomes a model's input."""

from dataclasses import dataclass

from PIL import Image

Size = tuple[int, int]  # height, width


@dataclass(frozen=True)
class Framing:
    resize: str = "bilinear"

    def __str__(self) -> str:
        return self.resize

    def image(self, photo: Image.Image, size: Size) -> Image.Image:
        return photo.resize(size[::-1], Image.Resampling[self.resize.upper()])

    def mask(self, mask: Image.Image, size: Size) -> Image.Image:
        """A mask of the photo, moved as the photo is."""
        return mask.resize(size[::-1], Image.Resampling.BILINEAR)
