from itertools import pairwise

import numpy as np
import pytest
import shapely

from penwatch.simulation import Barn, plan_episode


@pytest.fixture(scope="module")
def barn():
    return Barn(look_seed=0, size=(320, 180))


def render_frame(look_seed, episode_seed):
    episode = plan_episode(episode_seed, "heifers", 20, 1)
    return Barn(look_seed, (160, 90)).render(episode, "barn-1", 5.0)


def test_render_is_deterministic():
    assert np.array_equal(render_frame(0, 0), render_frame(0, 0))


@pytest.mark.parametrize("seeds", [(1, 0), (0, 1)])
def test_render_depends_on_both_seeds(seeds):
    assert not np.array_equal(render_frame(0, 0), render_frame(*seeds))


def test_render_is_grayscale_only_at_night(barn):
    episode = plan_episode(0, "heifers", 20, 1)

    assert np.ptp(barn.render(episode, "barn-1", 5.0, night=True), axis=-1).max() == 0
    assert np.ptp(barn.render(episode, "barn-1", 5.0), axis=-1).mean() > 5


@pytest.mark.parametrize("duration_s", [60, 110, 600])
def test_plan_episode_bounds_mount_durations_and_gaps(duration_s):
    mounts = plan_episode(3, "heifers", duration_s, 10).herd.mounts

    assert len(mounts) == 10
    assert all(2 <= mount.ended_s - mount.started_s <= 8 for mount in mounts)
    assert all(second.started_s - first.ended_s >= 4 for first, second in pairwise(mounts))


def test_find_boxes_returns_one_box_per_rearing_animal(barn):
    episode = plan_episode(1, "heifers", 30, 3)

    for at_s in np.arange(0, 30, 0.1):
        rearing_count = np.count_nonzero(episode.herd.compute_poses(at_s).rearing > 0.5)
        assert len(barn.find_boxes(episode, "barn-2", at_s)) == rearing_count


def test_episode_without_mounts_has_chin_resting_and_lying_but_no_rearing():
    herd = plan_episode(2, "dry-cows", 60, 0).herd
    poses = [herd.compute_poses(at_s) for at_s in range(60)]

    assert max(pose.rearing.max() for pose in poses) == 0
    assert max(pose.chin_resting.max() for pose in poses) == 1
    assert max(pose.lying.max() for pose in poses) == 1


@pytest.mark.parametrize("camera_name", Barn.cameras)
def test_mount_box_is_inside_pen_and_has_min_width(barn, camera_name):
    camera = barn.cameras[camera_name]
    outline = shapely.Polygon(camera.pens[camera.pen])
    episode = plan_episode(4, camera.pen, 1000, 100)

    for mount in episode.herd.mounts:
        [(left, _, right, bottom)] = barn.find_boxes(episode, camera_name, mount.started_s + 1)
        assert outline.contains(shapely.Point((left + right) / 2, bottom))
        assert (right - left) * 320 >= 28


def test_plan_episode_rejects_too_many_mounts():
    with pytest.raises(ValueError, match="3 mounts need 18 s"):
        plan_episode(0, "heifers", 10, 3)


def test_render_rejects_camera_of_another_pen(barn):
    with pytest.raises(ValueError, match="barn-3 covers pen dry-cows"):
        barn.render(plan_episode(0, "heifers", 10, 0), "barn-3", 0)


def test_crowded_episode_has_mounts_from_every_angle_inside_pen(barn):
    episode = plan_episode(0, "heifers", 600, 60, crowded=True, any_heading=True)
    mounts, outline = episode.herd.mounts, shapely.Polygon(barn.cameras["barn-1"].pens["heifers"])

    assert len(episode.herd.compute_poses(0).heading) == 14
    assert {round(mount.heading / (np.pi / 4)) % 8 for mount in mounts} == set(range(8))
    for mount in mounts:
        [(left, _, right, bottom)] = barn.find_boxes(episode, "barn-1", mount.started_s + 1)
        assert shapely.contains_xy(outline, (left + right) / 2, bottom)
    assert barn.render(episode, "barn-1", 0).shape == (180, 320, 3)
