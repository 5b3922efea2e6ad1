"""Draw a camera's pens and ignored areas, with their names, on one of its frames."""

import cv2
import numpy as np
import shapely
from shapely.ops import polylabel

from penwatch.onboarding.sample import SNAPSHOT_WIDTH_PX
from penwatch.schemas.boxes import Image
from penwatch.site import Camera, Outline
from penwatch.video.letterbox import PADDING_GRAY

Color = tuple[int, int, int]

CAPTION_HEIGHT_PX = 40
FONT_SIZE_PX = 22
# The Okabe-Ito palette, which colour-blind readers can distinguish.
PEN_COLORS = [(240, 228, 66), (86, 180, 233), (230, 159, 0), (0, 200, 145), (224, 141, 187)]
FOREGROUND, BACKGROUND = (225, 225, 225), (20, 20, 20)


def draw_snapshot(frame: Image, camera: Camera, caption: str) -> Image:
    """Annotate a copy of `frame`. A grid at every tenth shows the coordinates for outlines."""
    height_px = round(frame.shape[0] * SNAPSHOT_WIDTH_PX / frame.shape[1])
    image = np.asarray(cv2.resize(frame, (SNAPSHOT_WIDTH_PX, height_px)), np.uint8)
    areas = [(_to_pixels(image, outline), "ignored", FOREGROUND) for outline in camera.ignore]
    for vertices, _, _ in areas:
        _tint_polygon(image, vertices, (PADDING_GRAY, PADDING_GRAY, PADDING_GRAY), opacity=0.6)
    for index, (key, pen) in enumerate(camera.pens.items()):
        vertices, color = _to_pixels(image, pen.outline), PEN_COLORS[index % len(PEN_COLORS)]
        _tint_polygon(image, vertices, color, opacity=0.1)
        names = f"{pen.name} ({key})" if pen.name else key, key, pen.name, f"pen {index + 1}"
        areas.append((vertices, next(name for name in names if name and _has_glyphs(name)), color))
    for vertices, _, color in areas:
        _draw_border(image, vertices, color)
    _draw_grid(image)
    for vertices, label, color in areas:
        center = polylabel(shapely.Polygon(vertices).buffer(1), tolerance=4)
        _draw_label(image, label, round(center.x), round(center.y), color, FONT_SIZE_PX)
    caption_bar = np.full((CAPTION_HEIGHT_PX, SNAPSHOT_WIDTH_PX, 3), BACKGROUND, np.uint8)
    cv2.putText(caption_bar, caption, (12, 27), FOREGROUND, cv2.FontFace("sans"), 18)
    return np.vstack([image, caption_bar])


def _has_glyphs(text: str) -> bool:
    """Return whether OpenCV's font covers `text`. It draws `?` for the many scripts it lacks."""

    def render_glyph(char: str) -> bytes:
        image = np.zeros((24, 24, 3), np.uint8)
        cv2.putText(image, char, (2, 18), FOREGROUND, cv2.FontFace("sans"), 16)
        return image.tobytes()

    return all(char.isascii() or render_glyph(char) != render_glyph("?") for char in text)


def _to_pixels(image: Image, outline: Outline) -> np.ndarray:
    return (np.array(outline) * (image.shape[1] - 1, image.shape[0] - 1)).round().astype(np.int32)


def _tint_polygon(image: Image, vertices: np.ndarray, color: Color, opacity: float) -> None:
    filled = cv2.fillPoly(image.copy(), [vertices], color)
    cv2.addWeighted(filled, opacity, image, 1 - opacity, 0, dst=image)


def _draw_border(image: Image, vertices: np.ndarray, color: Color) -> None:
    """Draw only inside the polygon, so that adjacent pens both show along a shared edge."""
    interior = cv2.fillPoly(np.zeros(image.shape[:2], np.uint8), [vertices], 1)
    border = cv2.polylines(np.zeros(image.shape[:2], np.uint8), [vertices], True, 1, 7)
    image[np.logical_and(interior, border)] = color


def _draw_grid(image: Image) -> None:
    height, width = image.shape[:2]
    xs, ys = ([round(length * tenth / 10) for tenth in range(1, 10)] for length in (width, height))
    for tenth, (x, y) in enumerate(zip(xs, ys, strict=True), 1):
        for row in ys:
            cv2.circle(image, (x, row), 3, BACKGROUND, -1, cv2.LINE_AA)
            cv2.circle(image, (x, row), 2, FOREGROUND, -1, cv2.LINE_AA)
        _draw_label(image, f"0.{tenth}", x, height - 16, FOREGROUND, 12)
        _draw_label(image, f"0.{tenth}", 22, y, FOREGROUND, 12)


def _draw_label(image: Image, text: str, x: int, y: int, color: Color, size_px: int) -> None:
    """Draw `text` centered on (`x`, `y`), clamped to the image."""
    font, margin = cv2.FontFace("sans"), size_px // 4
    width = cv2.getTextSize((0, 0), text, (0, 0), font, size_px)[2] + 2 * margin
    height = size_px + 2 * margin
    left = max(0, min(x - width // 2, image.shape[1] - width))
    top = max(0, min(y - height // 2, image.shape[0] - height))
    cv2.rectangle(image, (left, top), (left + width, top + height), BACKGROUND, -1)
    cv2.putText(image, text, (left + margin, top + margin + size_px * 7 // 8), color, font, size_px)
