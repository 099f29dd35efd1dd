"""Annotations on images, at a size that suits the image."""

from functools import lru_cache

import cv2
import numpy as np

Colour = tuple[int, int, int]
WHITE = 255, 255, 255


def draw_caption(image: np.ndarray, *parts: tuple[str, Colour]) -> None:
    """Text along a dark band at the top."""
    scale = min(image.shape[1], 2 * image.shape[0]) / 1000
    image[: round(48 * scale)] //= 4
    x = round(16 * scale)
    for text, colour in parts:
        cv2.putText(image, text, (x, round(33 * scale)), cv2.FONT_HERSHEY_SIMPLEX, scale, colour, 1, cv2.LINE_AA)
        x += cv2.getTextSize(f"{text}    ", cv2.FONT_HERSHEY_SIMPLEX, scale, 1)[0][0]


def draw_label(image: np.ndarray, text: str, x: int, y: int) -> None:
    """White on a dark box above (x, y), clamped to the image."""
    height, width = image.shape[:2]
    scale = min(height / 1000, width / 1200)
    (text_width, text_height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
    padding = round(11 * scale)
    left = max(min(x - text_width // 2 - padding, width - text_width - 3 * padding), padding)
    top = max(min(y - text_height - 3 * padding, height - text_height - 3 * padding), padding)
    image[top : top + text_height + 2 * padding, left : left + text_width + 2 * padding] //= 4
    cv2.putText(
        image,
        text,
        (left + padding, top + text_height + padding),
        cv2.FONT_HERSHEY_SIMPLEX,
        scale,
        WHITE,
        1,
        cv2.LINE_AA,
    )


@lru_cache(2)
def create_chequerboard(height: int, width: int) -> np.ndarray:
    """The conventional background of transparent pixels."""
    side = max(1, width // 40)
    dark = (np.arange(height)[:, None] // side + np.arange(width) // side) % 2
    return np.repeat((200 - 45 * dark).astype(np.uint8)[..., None], 3, axis=2)


def draw_dots(image: np.ndarray, pixels: np.ndarray, colour: Colour, radius: float) -> None:
    """`radius` is for an image 640 pixels wide. NaN is skipped."""
    for x, y in np.rint(pixels[np.isfinite(pixels).all(axis=1)].clip(-99, 20_000)).astype(int).tolist():
        cv2.circle(image, (x, y), round(radius * image.shape[1] / 640), colour, cv2.FILLED)
