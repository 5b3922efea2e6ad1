"""The barn renderer. Its appearance and the episodes in it have independent seeds."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import cv2
import numpy as np

from penwatch.schemas.boxes import Image
from penwatch.simulation.animals import Projection, draw_animals, project_animals, sample_coats
from penwatch.simulation.herd import Herd
from penwatch.simulation.scene import CAMERAS, PENS, draw_background, draw_vignette, sample_scenery

_NOISE_MARGIN_PX = 64
_NOISE_OFFSET = 128


class Episode(NamedTuple):
    """The behavior of one pen's animals for `duration_s`."""

    pen: str
    duration_s: float
    herd: Herd


class _StaticLayers(NamedTuple):
    background: Image
    vignette: Image
    noise: Image
    coat_colors: np.ndarray
    shadow_color: list[float]


def plan_episode(
    seed: int | Sequence[int], pen: str, duration_s: float, mounts: int, **herd_options: bool
) -> Episode:
    """Sample the motion in `pen`, with exactly `mounts` mounts. No `Barn` affects the result.

    `herd_options` are `crowded` and `any_heading`, as in `Herd`.
    """
    if pen not in PENS:
        raise ValueError(f"pen={pen!r} is not one of {', '.join(PENS)}")
    rng = np.random.default_rng(seed).spawn(len(PENS))[PENS.index(pen)]
    return Episode(pen, duration_s, Herd(rng, duration_s, mounts, **herd_options))


class Barn:
    """Renders episodes at `size` (width, height), with floors, coats and light from `look_seed`.

    `noise` is the sensor's standard deviation by day, in gray levels; it doubles at night. With
    `hay_rack`, an animal often rears over a lying one, which is a hard negative.

    >>> episode = plan_episode(7, "heifers", duration_s=20, mounts=1)
    >>> Barn(look_seed=0).render(episode, "barn-1", at_s=3.0).shape
    (360, 640, 3)
    """

    cameras = CAMERAS

    def __init__(
        self,
        look_seed: int = 0,
        size: tuple[int, int] = (640, 360),
        noise: float = 1.5,
        *,
        hay_rack: bool = False,
    ) -> None:
        self.look_seed, self.size, self.noise, self.hay_rack = look_seed, size, noise, hay_rack
        rng = np.random.default_rng(look_seed)
        self._sceneries = {pen: sample_scenery(rng) for pen in PENS}
        coats = {pen: sample_coats(rng) for pen in PENS}
        # A crowded pen also uses the second set.
        self._coats = {pen: coats[pen].concatenate(sample_coats(rng)) for pen in PENS}
        self._layer_cache: dict[tuple[str, bool], _StaticLayers] = {}

    def render(self, episode: Episode, camera: str, at_s: float, *, night: bool = False) -> Image:
        """Return the RGB frame of `camera`, `at_s` seconds into `episode`."""
        projection = self._project_herd(episode, camera, at_s)
        if (camera, night) not in self._layer_cache:
            self._layer_cache[camera, night] = self._build_layers(camera, night)
        layers = self._layer_cache[camera, night]
        image = layers.background.copy()
        draw_animals(image, projection, layers.coat_colors, layers.shadow_color)
        shaded = cv2.multiply(cv2.GaussianBlur(image, (3, 3), 0), layers.vignette, scale=1 / 255)
        rng = np.random.default_rng(abs(round(at_s * 1000)))
        (top, left), (width, height) = rng.integers(_NOISE_MARGIN_PX, size=2), self.size
        noise = layers.noise[top : top + height, left : left + width]
        return cast(Image, cv2.addWeighted(shaded, 1, noise, 1, -_NOISE_OFFSET, dst=shaded))

    def find_boxes(self, episode: Episode, camera: str, at_s: float) -> np.ndarray:
        """Return the ground-truth box of each pair that is mounting at `at_s`, shaped (n, 4)."""
        projection = self._project_herd(episode, camera, at_s)
        mounts = [mount for mount in episode.herd.mounts if mount.started_s <= at_s < mount.ended_s]
        boxes = [projection.compute_bounding_box([mount.actor, mount.partner]) for mount in mounts]
        return np.array(boxes).reshape(-1, 4)

    def _project_herd(self, episode: Episode, camera: str, at_s: float) -> Projection:
        if CAMERAS[camera].pen != episode.pen:
            raise ValueError(f"{camera} covers pen {CAMERAS[camera].pen}, not {episode.pen}")
        poses = episode.herd.compute_poses(at_s, hay_rack=self.hay_rack)
        return project_animals(poses, self._coats[episode.pen], CAMERAS[camera])

    def _build_layers(self, camera_name: str, night: bool) -> _StaticLayers:
        camera, (width, height) = CAMERAS[camera_name], self.size
        scenery = self._sceneries[camera.pen]
        rng = np.random.default_rng([self.look_seed, camera.channel])
        shape = (height + _NOISE_MARGIN_PX, width + _NOISE_MARGIN_PX, 1)
        noise = rng.normal(_NOISE_OFFSET, self.noise * (2 if night else 1), shape)
        return _StaticLayers(
            background=draw_background(scenery, camera, self.size, night=night),
            vignette=draw_vignette(self.size, night=night),
            noise=noise.round().clip(0, 255).astype(np.uint8).repeat(3, axis=-1),
            coat_colors=scenery.apply_lighting(self._coats[camera.pen].colors, night=night),
            shadow_color=scenery.apply_lighting(0.68 * scenery.bedding_color, night=night).tolist(),
        )
