"""Decoding one photo, whatever its mode, into 8-bit RGB the right way up."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from robustsign.core.errors import InputError

MAX_PIXELS = 50_000_000
SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}


class BadPhotoError(InputError):
    pass


def open_photo(path: Path) -> Image.Image:
    too_large = BadPhotoError(f"{path} has more than the limit of {MAX_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it
                upright = Image.fromarray((np.asarray(upright) / 257).round().clip(0, 255).astype(np.uint8))
            return upright.convert("RGB")
    except (BadPhotoError, Image.DecompressionBombError):
        raise too_large from None
    except FileNotFoundError:
        raise BadPhotoError(f"{path} is missing") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise BadPhotoError(f"{path} is not a readable image") from error
