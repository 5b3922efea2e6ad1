"""The barn's cameras, empty pens and lighting. World coordinates are in meters, with z up."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import shapely

from penwatch.schemas.boxes import Image

PEN_SIZE_M = (13.0, 8.0)
PEN_CORNERS_M = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]) * (*PEN_SIZE_M, 0)
ASPECT_RATIO = 16 / 9
Outlines = dict[str, list[list[float]]]
"""Each pen's vertices in normalized frame coordinates, as in the site file's `pens`."""
_BORDER_M = 2.0
_TEXELS_PER_M = 60
_BEDDING_COLORS = np.array([(168, 146, 102), (138, 122, 100), (150, 146, 136)])
_CONCRETE_COLOR, _FENCE_COLOR = (118, 118, 116), (176, 180, 184)
_INFRARED_RESPONSE = np.array([0.55, 0.3, 0.15])


@dataclass(frozen=True)
class Camera:
    """A pinhole camera over one pen. `focal_length` is in frame widths."""

    channel: int
    pen: str
    position_m: tuple[float, float, float]
    target_m: tuple[float, float, float]
    focal_length: float

    @property
    def files(self) -> str:
        """The glob that matches this camera's recordings."""
        return f"**/ch{self.channel:02d}_*"

    @property
    def pens(self) -> Outlines:
        """The outline of the pen's floor, clipped to the frame."""
        corners, _ = self.project_points(PEN_CORNERS_M)
        visible = shapely.Polygon(corners).intersection(shapely.box(0, 0, 1, 1))
        return {self.pen: shapely.get_coordinates(visible)[:-1].round(4).tolist()}

    def project_points(self, points_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the normalized coordinates of `points_m`, and their frame widths per meter."""
        local_m = (points_m - self.position_m) @ self._rotation
        scales = self.focal_length / local_m[..., 2]
        return 0.5 + local_m[..., :2] * scales[..., None] * (1, ASPECT_RATIO), scales

    @cached_property
    def _rotation(self) -> np.ndarray:
        forward = np.subtract(self.target_m, self.position_m)
        right = np.cross(forward, (0, 0, 1))
        axes = np.stack([right, np.cross(forward, right), forward], axis=1)
        return axes / np.linalg.norm(axes, axis=0)


CAMERAS = {
    "barn-1": Camera(1, "heifers", (5.5, -4.6, 7.2), (6.4, 3.5, 0.6), 0.78),
    "barn-2": Camera(2, "heifers", (4.6, 12.6, 7.6), (6.3, 4.4, 0.6), 0.78),
    "barn-3": Camera(3, "dry-cows", (8.0, -5.0, 6.8), (6.7, 3.5, 0.7), 0.8),
}
PENS = ("heifers", "dry-cows")


@dataclass(frozen=True)
class Scenery:
    """One pen's top-down floor texture, with a concrete border, and its daylight's RGB gain."""

    floor: Image
    bedding_color: np.ndarray
    daylight_gain: np.ndarray

    def apply_lighting(self, colors: np.ndarray, *, night: bool) -> np.ndarray:
        """Return `colors` in daylight, or in infrared, which is gray and brightens dark coats."""
        if not night:
            return colors * self.daylight_gain
        return np.repeat(28 + 0.8 * (colors @ _INFRARED_RESPONSE)[..., None], 3, axis=-1)


def sample_scenery(rng: np.random.Generator) -> Scenery:
    """Sample a bedding texture with straw, wet patches and a band of sunlight."""
    bedding = rng.dirichlet(np.ones(len(_BEDDING_COLORS))) @ _BEDDING_COLORS
    border = round(_BORDER_M * _TEXELS_PER_M)
    width, height = (round(length_m * _TEXELS_PER_M) + 2 * border for length_m in PEN_SIZE_M)
    floor = np.full((height, width, 3), _CONCRETE_COLOR, np.uint8)
    pen = floor[border:-border, border:-border]
    pen[:] = bedding
    for _ in range(2500):
        start = rng.integers(0, (width, height))
        end = start + rng.integers(-14, 15, 2)
        cv2.line(pen, start.tolist(), end.tolist(), (bedding * rng.uniform(0.7, 1.3)).tolist())
    gain = np.ones((height, width), np.float32)
    for grid_size, amplitude in ((5, 0.08), (24, 0.07), (140, 0.04)):
        octave = rng.normal(0, amplitude, (grid_size, grid_size)).astype(np.float32)
        gain += cv2.resize(octave, (width, height), interpolation=cv2.INTER_CUBIC)
    sunlight_x = rng.integers(border, width - 2 * border)
    gain[:, sunlight_x : sunlight_x + border // 2] *= 1.15
    daylight_gain = rng.uniform(0.9, 1.05) * rng.uniform(0.95, 1.05, 3)
    return Scenery((floor * gain[..., None]).clip(0, 255).astype(np.uint8), bedding, daylight_gain)


def draw_background(
    scenery: Scenery, camera: Camera, size: tuple[int, int], *, night: bool
) -> Image:
    """Return the image of the empty pen from `camera`, at `size` (width, height)."""
    corners_texels = ((PEN_CORNERS_M[:, :2] + _BORDER_M) * _TEXELS_PER_M).astype(np.float32)
    corners_px = (camera.project_points(PEN_CORNERS_M)[0] * size).astype(np.float32)
    homography = cv2.getPerspectiveTransform(corners_texels, corners_px)
    image = cv2.warpPerspective(scenery.floor, homography, size, borderValue=(112, 106, 98))
    for bar_m in _list_fence_bars():
        endpoints, scales = camera.project_points(np.stack(bar_m))
        start, end = (endpoints * size).astype(int).tolist()
        cv2.line(image, start, end, _FENCE_COLOR, max(1, round(0.06 * scales.mean() * size[0])))
    return scenery.apply_lighting(image, night=night).clip(0, 255).astype(np.uint8)


def draw_vignette(size: tuple[int, int], *, night: bool) -> Image:
    """Return each pixel's gain, out of 255. At `night`, a lamp lights mainly the center."""
    x, y = np.linspace(-1, 1, size[0]), np.linspace(-1.2, 0.8, size[1])[:, None]
    gain = 1 / (1 + (0.45 if night else 0.1) * (x**2 + y**2))
    return np.repeat((255 * gain).astype(np.uint8)[..., None], 3, axis=-1)


def _list_fence_bars() -> list[tuple[np.ndarray, np.ndarray]]:
    up = np.array([0, 0, 1.0])
    bars = []
    for start_m, end_m in zip(PEN_CORNERS_M, np.roll(PEN_CORNERS_M, 1, axis=0), strict=True):
        bars += [(start_m + height_m * up, end_m + height_m * up) for height_m in (0.5, 1.0)]
        bars += [(base_m, base_m + 1.1 * up) for base_m in np.linspace(start_m, end_m, 6)]
    return bars
