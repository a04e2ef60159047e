"""Images as PNG, for files and pages. It needs no matplotlib."""

import base64
import io

import numpy as np
from PIL import Image

_BRIGHTER, _DARKER = np.array([213, 94, 0]), np.array([0, 114, 178])
# The difference, in grey levels, that gets the full colour. Fixed, so that maps can be compared.
FULL_DIFFERENCE = 96


def png(pixels: np.ndarray) -> bytes:
    """Of uint8 [height, width, channels]."""
    buffer = io.BytesIO()
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.save(buffer, format="png", compress_level=1)
    return buffer.getvalue()


def png_uri(content: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"


def difference_map(difference: np.ndarray) -> np.ndarray:
    """White where nothing changed, orange where a pixel got brighter, and blue where darker."""
    strength = np.minimum(np.abs(difference).max(axis=-1, keepdims=True) / FULL_DIFFERENCE, 1)
    colour = np.where(difference.sum(axis=-1, keepdims=True) >= 0, _BRIGHTER, _DARKER)
    return (255 + strength * (colour - 255)).round().astype(np.uint8)
