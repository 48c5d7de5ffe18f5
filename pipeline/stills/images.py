"""Reading an image file as upright 8-bit RGB."""

import warnings
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ImageOps

from avgaze.labelers.faces import Image

MAX_MEGAPIXELS = 120
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "PPM")  # not all of Pillow's: EPS would run Ghostscript


class UnusableStillError(Exception):
    """This image gets no label, for the reason in the text. The others go on."""


def read_image(path: Path) -> Image:
    """Read an image as a viewer shows it: turned as its EXIF says, and black where it is transparent."""
    too_large = UnusableStillError(f"larger than {MAX_MEGAPIXELS} megapixels")
    try:
        if not path.is_file():
            raise UnusableStillError("no such file")
        with warnings.catch_warnings(action="ignore"), PIL.Image.open(path, formats=_FORMATS) as stored:
            if stored.width * stored.height > MAX_MEGAPIXELS * 1e6:
                raise too_large
            ImageOps.exif_transpose(stored, in_place=True)
            return _rgb(stored)
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except PIL.UnidentifiedImageError:
        raise UnusableStillError(f"not a picture in a known format ({', '.join(_FORMATS)})") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise UnusableStillError(f"unreadable: {getattr(error, 'strerror', None) or error}") from None


def _rgb(image: PIL.Image.Image) -> Image:
    if image.mode == "F":
        raise UnusableStillError("floating-point pixels have no fixed white; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it
        image = PIL.Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = PIL.Image.alpha_composite(PIL.Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
