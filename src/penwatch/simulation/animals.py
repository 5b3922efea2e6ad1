"""Render animals: a skeleton of blended postures, drawn as capsules (lines with round caps)."""

from typing import NamedTuple

import cv2
import numpy as np

from penwatch.schemas.boxes import Image
from penwatch.simulation.herd import Poses
from penwatch.simulation.scene import ASPECT_RATIO, Camera

# Joint offsets in centimeters: to the left, then (forward, up) in each posture.
# fmt: off
_JOINTS = {
    #              left  standing     lying        rearing      chin resting grazing
    "rump":        (  0, ( -55, 105), ( -55,  38), ( -50, 108), ( -55, 105), ( -55, 105)),
    "chest":       (  0, (  50, 105), (  45,  38), (  30, 180), (  50, 108), (  50, 100)),
    "poll":        (  0, ( 110, 132), (  95,  78), (  85, 222), ( 102, 162), ( 105,  55)),
    "muzzle":      (  0, ( 138, 112), ( 122,  62), ( 116, 202), ( 138, 154), ( 120,  20)),
    "left ear":    ( 30, ( 105, 142), (  90,  88), (  80, 232), (  95, 170), ( 105,  66)),
    "right ear":   (-30, ( 105, 142), (  90,  88), (  80, 232), (  95, 170), ( 105,  66)),
    "dock":        (  0, ( -88, 125), ( -88,  50), ( -88, 110), ( -88, 125), ( -88, 125)),
    "switch":      (  5, (-100,  55), (-115,   5), (-108,  50), (-100,  55), (-100,  55)),
    "left hip":    ( 20, ( -62,  90), ( -55,  25), ( -55,  90), ( -62,  90), ( -62,  90)),
    "right hip":   (-20, ( -62,  90), ( -55,  25), ( -55,  90), ( -62,  90), ( -62,  90)),
    "left elbow":  ( 20, (  52,  90), (  45,  25), (  42, 165), (  52,  90), (  52,  90)),
    "right elbow": (-20, (  52,  90), (  45,  25), (  42, 165), (  52,  90), (  52,  90)),
    "left hind":   ( 22, ( -68,   4), ( -10,   5), ( -62,   4), ( -68,   4), ( -68,   4)),
    "right hind":  (-22, ( -62,   4), ( -10,   5), ( -45,   4), ( -62,   4), ( -62,   4)),
    "left fore":   ( 26, (  55,   4), (  85,   5), (  80, 110), (  55,   4), (  60,   4)),
    "right fore":  (-26, (  50,   4), (  85,   5), (  80, 110), (  50,   4), (  45,   4)),
    "hind shadow": (  0, ( -50,   0), ( -55,  10), ( -50,   0), ( -50,   0), ( -50,   0)),
    "fore shadow": (  0, (  60,   0), (  50,  10), (  40,   0), (  60,   0), (  60,   0)),
}
# fmt: on
_JOINT_INDEXES = {name: index for index, name in enumerate(_JOINTS)}
_POSTURES_M = 0.01 * np.array(
    [[(forward, left, up) for forward, up in offsets] for left, *offsets in _JOINTS.values()]
).swapaxes(0, 1)
_STEP_M = {"left hind": 0.25, "right hind": -0.25, "left fore": -0.25, "right fore": 0.25}
_STRIDE_M = np.array([(_STEP_M.get(name, 0), 0, 0) for name in _JOINTS])
_BLEND_SHAPES_M = np.concatenate([_POSTURES_M[1:] - _POSTURES_M[0], _STRIDE_M[None]]).reshape(5, -1)


class _Capsule(NamedTuple):
    start_joint: str
    end_joint: str
    radius_m: float
    brightness: float
    z_offset_m: float = 0.0
    is_marking: bool = False


_SHADOW = _Capsule("hind shadow", "fore shadow", 0.34, 0.0)
_LEGS_AND_TAIL = (
    _Capsule("left hip", "left hind", 0.075, 0.5),
    _Capsule("right hip", "right hind", 0.075, 0.5),
    _Capsule("left elbow", "left fore", 0.065, 0.55),
    _Capsule("right elbow", "right fore", 0.065, 0.55),
    _Capsule("dock", "switch", 0.03, 0.6),
)
_BODY = (
    _Capsule("rump", "chest", 0.4, 0.35),
    _Capsule("rump", "chest", 0.35, 0.7, z_offset_m=0.01),
    _Capsule("rump", "chest", 0.29, 0.88, z_offset_m=0.06),
    _Capsule("rump", "chest", 0.17, 1.0, z_offset_m=0.17),
)
_HEAD = (
    _Capsule("poll", "muzzle", 0.175, 0.35),
    _Capsule("chest", "poll", 0.17, 0.85),
    _Capsule("left ear", "right ear", 0.045, 0.7),
    _Capsule("poll", "muzzle", 0.135, 0.75),
    _Capsule("poll", "muzzle", 0.06, 0.95, z_offset_m=0.05, is_marking=True),
)
_PARTS = (_SHADOW, *_LEGS_AND_TAIL, *_BODY, *_HEAD)
_COAT_COUNT = 8
_PATCH_COUNT = 4
_HEAD_START, _PATCH_START = len(_PARTS) - len(_HEAD), len(_PARTS)
_TRUNK_DRAW_ORDER = [*range(1, _HEAD_START), *range(_PATCH_START, _PATCH_START + _PATCH_COUNT)]
_HEAD_DRAW_ORDER = range(_HEAD_START, _PATCH_START)
_PART_JOINTS = np.array([(_JOINT_INDEXES[start], _JOINT_INDEXES[end]) for start, end, *_ in _PARTS])
_PART_OFFSETS_M = np.array([(0, 0, part.z_offset_m) for part in _PARTS])[:, None]
_BREED_COLORS = (  # The base color and the color of the markings.
    ((42, 40, 42), (228, 225, 218)),
    ((226, 222, 214), (36, 34, 36)),
    ((142, 76, 44), (230, 222, 208)),
    ((214, 204, 188), (128, 66, 40)),
    ((178, 128, 80), (150, 102, 62)),
    ((58, 48, 44), (74, 60, 52)),
)
_SUBPIXEL_BITS = 3  # Draw at 1/8 pixel precision, so that slow animals do not jitter.


class Coats(NamedTuple):
    """The constant appearance of one pen's animals. The first axis is the animal."""

    scales: np.ndarray
    colors: np.ndarray
    radii_m: np.ndarray
    patch_positions: np.ndarray
    patch_offsets_m: np.ndarray

    def concatenate(self, other: Coats) -> Coats:
        return Coats(*map(np.concatenate, zip(self, other, strict=True)))


class Projection(NamedTuple):
    """The herd's capsules in one camera's normalized coordinates, by animal and capsule."""

    endpoints: np.ndarray
    radii: np.ndarray
    """In frame widths."""
    inverse_depths: np.ndarray
    """Of each animal's trunk and head."""

    def compute_bounding_box(self, animals: list[int]) -> np.ndarray:
        """Return the box that encloses `animals` without their shadows, clipped to the frame."""
        endpoints = self.endpoints[animals, 1:]
        radii = self.radii[animals, 1:, None, None] * (1, ASPECT_RATIO)
        corners = (endpoints - radii).min((0, 1, 2)), (endpoints + radii).max((0, 1, 2))
        return np.concatenate(corners).clip(0, 1)


def sample_coats(rng: np.random.Generator) -> Coats:
    """Sample the appearance of `_COAT_COUNT` animals of mixed breeds."""
    palettes = np.array(_BREED_COLORS)[rng.permutation(_COAT_COUNT) % len(_BREED_COLORS)]
    palettes = palettes * rng.uniform(0.88, 1.08, (_COAT_COUNT, 1, 1))
    colors = palettes[:, [1 if part.is_marking else 0 for part in _PARTS] + [1] * _PATCH_COUNT]
    brightness = np.array([part.brightness for part in _PARTS] + [0.9] * _PATCH_COUNT)
    part_radii_m = np.tile([part.radius_m for part in _PARTS], (_COAT_COUNT, 1))
    return Coats(
        scales=rng.uniform(0.9, 1.06, _COAT_COUNT),
        colors=colors * brightness[:, None],
        radii_m=np.hstack([part_radii_m, rng.uniform(0.07, 0.17, (_COAT_COUNT, _PATCH_COUNT))]),
        patch_positions=rng.uniform(0, 1, (_COAT_COUNT, _PATCH_COUNT, 1, 1)),
        patch_offsets_m=rng.uniform(-0.15, 0.15, (_COAT_COUNT, _PATCH_COUNT, 2, 3)),
    )


def project_animals(poses: Poses, coats: Coats, camera: Camera) -> Projection:
    """Blend the skeletons by `poses`, transform them to world coordinates and project them."""
    animal_count = len(poses.heading)
    coats = Coats(*(values[:animal_count] for values in coats))
    weights = poses.lying, poses.rearing, poses.chin_resting, poses.grazing, poses.stride
    deltas_m = np.stack(weights, axis=1) @ _BLEND_SHAPES_M
    joints_m = _POSTURES_M[0] + deltas_m.reshape(animal_count, -1, 3)
    rump_m, chest_m = (joints_m[:, _JOINT_INDEXES[name], None, None] for name in ("rump", "chest"))
    patches_m = rump_m + coats.patch_positions * (chest_m - rump_m) + coats.patch_offsets_m
    local_m = np.concatenate([joints_m[:, _PART_JOINTS] + _PART_OFFSETS_M, patches_m], axis=1)
    world_m = _to_world(local_m * coats.scales[:, None, None, None], poses)
    endpoints, scales = camera.project_points(world_m)
    scales = scales.mean(-1)
    radii = coats.radii_m * coats.scales[:, None] * scales
    return Projection(endpoints, radii, scales[:, [_HEAD_START - 1, _PATCH_START - 1]])


def draw_animals(image: Image, herd: Projection, colors: np.ndarray, shadow: list[float]) -> None:
    """Draw shadows, then trunks and heads from far to near, so that a chin can occlude a rump."""
    height, width = image.shape[:2]
    subpixel_size = width << _SUBPIXEL_BITS, height << _SUBPIXEL_BITS
    endpoints = (herd.endpoints * subpixel_size).astype(int).tolist()
    widths_px = (2 * width * herd.radii).round().clip(1).astype(int).tolist()
    color_lists = colors.tolist()
    for ((start, end), *_), (width_px, *_) in zip(endpoints, widths_px, strict=True):
        cv2.line(image, start, end, shadow, width_px, cv2.LINE_8, _SUBPIXEL_BITS)
    for flat_index in np.argsort(herd.inverse_depths, axis=None).tolist():
        animal, is_head = divmod(flat_index, 2)
        for capsule in _HEAD_DRAW_ORDER if is_head else _TRUNK_DRAW_ORDER:
            (start, end), width_px = endpoints[animal][capsule], widths_px[animal][capsule]
            color = color_lists[animal][capsule]
            cv2.line(image, start, end, color, width_px, cv2.LINE_8, _SUBPIXEL_BITS)


def _to_world(points_m: np.ndarray, poses: Poses) -> np.ndarray:
    rotations = np.exp(1j * poses.heading)[:, None, None]
    origins_m = (poses.position_m @ (1, 1j))[:, None, None]
    floor_m = (points_m[..., 0] + 1j * points_m[..., 1]) * rotations + origins_m
    return np.stack([floor_m.real, floor_m.imag, points_m[..., 2]], axis=-1)
