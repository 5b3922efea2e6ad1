"""The motion of one pen's animals. Poses are a function of time, so frames are independent."""

import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

MIN_MOUNT_S, MAX_MOUNT_S = 2.0, 8.0
RISE_S = 0.4
"""The duration of a rise or a descent. A mount lasts from one midpoint to the other."""

_APPROACH_S = 3.0
_MOUNT_MARGIN_S = 2.0  # Before and after each mount, so that two mounts never merge.
_CHIN_REST_INTERVAL_S = 9.0
_RACK_PERIOD_S, _RACK_POSITION_M = 29.0, (8.5, 1.8)
_PATH_CENTERS_M = np.array(list(product((3.3, 6.5, 9.7), (2.8, 5.4))))
_CROWDED_PATH_CENTERS_M = np.array(list(product((2.7, 5.2, 7.8, 10.3), (2.5, 4.1, 5.7))))
_ENCOUNTER_BOUNDS_M = ((3.0, 2.4), (10.0, 5.8))  # Keeps a pair's box on the pen's floor.
_MAX_OFF_AXIS_ANGLE = math.radians(38)


class Poses(NamedTuple):
    """The herd at one time. The first axis is the animal; posture weights are from 0 to 1."""

    position_m: np.ndarray
    heading: np.ndarray
    lying: np.ndarray
    rearing: np.ndarray
    chin_resting: np.ndarray
    grazing: np.ndarray
    stride: np.ndarray


@dataclass(frozen=True)
class Encounter:
    """`actor` mounts `partner` from behind, or only rests its chin on the rump."""

    started_s: float
    ended_s: float
    is_mount: bool
    actor: int
    partner: int
    position_m: np.ndarray
    heading: float
    actor_angle: float

    def compute_weight(self, at_s: float, ramp_s: float, lead_s: float) -> float:
        """Return a smoothstep of width `ramp_s` that is 0.5 at `lead_s` outside either end."""
        elapsed_s = min(at_s - self.started_s, self.ended_s - at_s) + lead_s
        progress = min(max(elapsed_s / ramp_s + 0.5, 0.0), 1.0)
        return progress * progress * (3 - 2 * progress)


class Herd:
    """The animals of one pen over `duration_s`, with exactly `mount_count` mounts.

    Six animals walk, or twelve if `crowded`. Two more lie down and stand up at a fixed position.
    The cameras see a pair from the side, unless `any_heading` lets it face in any direction.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        duration_s: float,
        mount_count: int,
        *,
        crowded: bool = False,
        any_heading: bool = False,
    ) -> None:
        self._any_heading = any_heading
        centers_m = _CROWDED_PATH_CENTERS_M if crowded else _PATH_CENTERS_M
        self._walker_count = len(centers_m)
        self.animal_count = count = self._walker_count + 2
        self._radii_m = rng.uniform((0.8, 0.5), (1.4, 0.9), (count, 2))
        self._radii_m[self._walker_count :] = 0.01
        centers_m = rng.permutation(centers_m) + rng.uniform(-0.4, 0.4, centers_m.shape)
        # One animal rests along each long edge of the pen.
        resting_m = rng.uniform([[2.5, 0.7], [1.5, 7.0]], [[10.5, 1.1], [11.5, 7.4]])
        self._centers_m = np.vstack([centers_m, resting_m])
        self._turn_rates = rng.uniform(0.12, 0.28, count) * rng.choice([-1, 1], count)
        self._turn_rates[self._walker_count :] = 1e-4
        self._frequencies = rng.uniform(0.2, 0.5, count)
        self._phases = rng.uniform(0, 2 * np.pi, (3, count))
        self.encounters: list[Encounter] = []
        for started_s, ended_s in _sample_mount_intervals(rng, duration_s, mount_count):
            self._add_encounter(rng, started_s, ended_s, is_mount=True)
        for started_s in np.arange(rng.uniform(-4, 2), duration_s, _CHIN_REST_INTERVAL_S).tolist():
            self._add_encounter(rng, started_s, started_s + rng.uniform(2, 6), is_mount=False)

    @property
    def mounts(self) -> list[Encounter]:
        return [encounter for encounter in self.encounters if encounter.is_mount]

    def compute_poses(self, at_s: float, *, hay_rack: bool = False) -> Poses:
        """Return every animal's position and posture at `at_s`."""
        poses = self._compute_base_poses(at_s)
        if hay_rack:
            self._apply_hay_rack(poses, at_s)
        pinning = np.zeros(self.animal_count)  # At 1, repulsion does not move the animal.
        for encounter in self.encounters:
            if encounter.started_s - _APPROACH_S < at_s < encounter.ended_s + _APPROACH_S:
                pair = [encounter.actor, encounter.partner]
                pinning[pair] = _apply_encounter(poses, encounter, at_s)
        pinning[self._walker_count :] = 1
        poses.position_m[:] += _compute_repulsion(poses.position_m) * (1 - pinning[:, None])
        return poses

    def _compute_base_poses(self, at_s: float) -> Poses:
        """Move each animal along its own ellipse, with one grazing pause per period."""
        phase = self._frequencies * at_s + self._phases[0]
        speed = (1 + np.cos(phase)) / 2
        angle = self._phases[1] + self._turn_rates * (at_s + np.sin(phase) / self._frequencies)
        cos, sin = np.cos(angle), np.sin(angle)
        axis_speeds = self._radii_m * self._turn_rates[:, None]
        is_walker = np.arange(self.animal_count) < self._walker_count
        lying = (12 * np.sin(0.05 * at_s + self._phases[2]) + 9).clip(0, 1)
        return Poses(
            position_m=self._centers_m + self._radii_m * np.stack([cos, sin], axis=1),
            heading=np.arctan2(axis_speeds[:, 1] * cos, -axis_speeds[:, 0] * sin),
            lying=np.where(is_walker, 0, lying),
            rearing=np.zeros(self.animal_count),
            chin_resting=np.zeros(self.animal_count),
            grazing=np.where(is_walker, (1.3 - 4 * speed).clip(0, 1), 0),
            stride=np.where(is_walker, speed * np.sin(5 * at_s + self._phases[2]), 0),
        )

    def _apply_hay_rack(self, poses: Poses, at_s: float) -> None:
        """Lay one resting animal under the rack. The other stands behind it and rears at times."""
        lying, standing = self._walker_count, self._walker_count + 1
        heading = 0.25 * math.sin(self._phases[1, lying])
        poses.position_m[lying] = _RACK_POSITION_M + 0.2 * np.sin(self._phases[2, lying:])
        poses.position_m[standing] = poses.position_m[lying] - 1.15 * _to_unit_vector(heading)
        poses.heading[[lying, standing]], poses.lying[[lying, standing]] = heading, (1, 0)
        wave = math.sin(2 * math.pi * at_s / _RACK_PERIOD_S + self._phases[0, standing])
        poses.rearing[standing] = min(max(30 * (wave - 0.88), 0), 1)

    def _add_encounter(
        self, rng: np.random.Generator, started_s: float, ended_s: float, *, is_mount: bool
    ) -> None:
        """Pair a random idle animal with the idle one nearest to its tail, if two are idle."""
        idle = self._list_idle_animals(started_s - 2 * _APPROACH_S, ended_s + 2 * _APPROACH_S)
        if len(idle) < 2:
            return
        poses = self._compute_base_poses((started_s + ended_s) / 2)
        partner = idle.pop(rng.integers(len(idle)))
        heading = float(poses.heading[partner])
        if not self._any_heading:
            heading = _clamp_heading(heading, rng.uniform(0.3, 1) * _MAX_OFF_AXIS_ANGLE)
        position_m = poses.position_m[partner].clip(*_ENCOUNTER_BOUNDS_M)
        behind_m = position_m - 1.5 * _to_unit_vector(heading)
        actor = min(idle, key=lambda animal: math.dist(poses.position_m[animal], behind_m))
        angle = rng.uniform(-0.2, 0.2) * (1 if is_mount else 2.5)
        self.encounters.append(
            Encounter(started_s, ended_s, is_mount, actor, partner, position_m, heading, angle)
        )

    def _list_idle_animals(self, start_s: float, end_s: float) -> list[int]:
        busy = set()
        for encounter in self.encounters:
            if encounter.started_s < end_s and encounter.ended_s > start_s:
                busy |= {encounter.actor, encounter.partner}
        return [animal for animal in range(self._walker_count) if animal not in busy]


def _sample_mount_intervals(
    rng: np.random.Generator, duration_s: float, count: int
) -> list[tuple[float, float]]:
    """Divide `duration_s` into `count` equal slots, and sample one mount in each."""
    if count == 0:
        return []
    slot_s, min_slot_s = duration_s / count, MIN_MOUNT_S + 2 * _MOUNT_MARGIN_S
    if slot_s < min_slot_s:
        raise ValueError(f"{count} mounts need {count * min_slot_s:g} s, not {duration_s:g} s")
    usable_s = slot_s - 2 * _MOUNT_MARGIN_S
    lengths_s = MIN_MOUNT_S + (min(MAX_MOUNT_S, usable_s) - MIN_MOUNT_S) * rng.beta(1.3, 2.6, count)
    starts_s = np.arange(count) * slot_s + _MOUNT_MARGIN_S + rng.uniform(0, usable_s - lengths_s)
    return list(zip(starts_s.tolist(), (starts_s + lengths_s).tolist(), strict=True))


def _apply_encounter(poses: Poses, encounter: Encounter, at_s: float) -> float:
    """Interpolate the pair's `poses` toward the `encounter`, and return the weight used."""
    ramp_s = _APPROACH_S - RISE_S
    weight = encounter.compute_weight(at_s, ramp_s, lead_s=RISE_S + ramp_s / 2)
    rearing = encounter.compute_weight(at_s, RISE_S, lead_s=0) if encounter.is_mount else 0.0
    gap_m = 1.75 - rearing * (0.6 + 0.05 * math.sin(7 * at_s))
    actor_heading = encounter.heading + encounter.actor_angle
    tail_m = encounter.position_m - 0.5 * _to_unit_vector(encounter.heading)
    for animal, target_m, target_heading in (
        (encounter.partner, encounter.position_m, encounter.heading),
        (encounter.actor, tail_m - (gap_m - 0.5) * _to_unit_vector(actor_heading), actor_heading),
    ):
        poses.position_m[animal] += weight * (target_m - poses.position_m[animal])
        direction = _to_unit_vector(poses.heading[animal])
        x, y = (1 - weight) * direction + weight * _to_unit_vector(target_heading)
        poses.heading[animal] = math.atan2(y, x)
        poses.stride[animal] *= 1 - weight
        poses.grazing[animal] *= 1 - weight
    poses.rearing[encounter.actor] = rearing
    chin_resting = encounter.compute_weight(at_s, 1.0, lead_s=0.7)
    poses.chin_resting[encounter.actor] = chin_resting * (1 - rearing)
    return weight


def _compute_repulsion(positions_m: np.ndarray) -> np.ndarray:
    """Return each animal's displacement away from its neighbors. Animals can still overlap."""
    offsets_m = positions_m[:, None] - positions_m
    strengths = np.exp(-(offsets_m**2).sum(-1, keepdims=True) / 2.5)
    return np.tanh(1.6 * (offsets_m * strengths).sum(1))


def _clamp_heading(heading: float, max_angle: float) -> float:
    off_axis = math.remainder(heading, math.pi)
    return heading - off_axis + min(max(off_axis, -max_angle), max_angle)


def _to_unit_vector(heading: float) -> np.ndarray:
    return np.array([math.cos(heading), math.sin(heading)])
