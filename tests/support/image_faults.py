"""Simulated camera faults, and degradations that must not be classified as faults."""

import cv2
import numpy as np


def add_noise(image, sigma, seed=0):
    noise = np.random.default_rng(seed).standard_normal((*image.shape[:2], 1), np.float32)
    return (image + sigma * noise).round().clip(0, 255).astype(np.uint8)


def blur_image(image, sigma_fraction):
    """Apply a Gaussian blur whose sigma is `sigma_fraction` of the image width."""
    return cv2.GaussianBlur(image, (0, 0), sigma_fraction * image.shape[1])


def draw_text(image, text, left, bottom, height):
    image, (rows, columns) = image.copy(), image.shape[:2]
    origin, thickness = (
        (round(left * columns), round(bottom * rows)),
        max(1, round(height * rows / 9)),
    )
    cv2.putText(image, text, origin, 0, height * rows / 22, (255, 255, 255), thickness)
    return image


def add_timestamp_overlay(image, at_s):
    """Draw a recorder's timestamp and camera name on `image`."""
    timestamp = f"2025-03-01 08:{int(at_s) // 60:02}:{int(at_s) % 60:02}"
    return draw_text(draw_text(image, timestamp, 0.02, 0.1, 0.05), "Camera 01", 0.7, 0.92, 0.05)


def shift_image(image, right=0.0, down=0.0, degrees=0.0, zoom=1.0):
    rows, columns = image.shape[:2]
    matrix = cv2.getRotationMatrix2D((columns / 2, rows / 2), degrees, zoom)
    matrix[:, 2] += right * columns, down * rows
    return cv2.warpAffine(image, matrix, (columns, rows), borderMode=cv2.BORDER_REFLECT)


def _make_no_video_filter(color):
    return lambda image, _: draw_text(np.full_like(image, color), "NO VIDEO", 0.25, 0.56, 0.12)


BLIND_FILTERS = {
    "black": lambda image, seed: add_noise(np.full_like(image, 8), 2, seed),
    "white": lambda image, seed: add_noise(np.full_like(image, 250), 2, seed),
    "bag": lambda image, seed: add_noise(blur_image(image, 0.08) * 0.5 + 40, 5, seed),
    "defocused": lambda image, seed: add_noise(blur_image(image, 0.03), 3, seed),
    "no-video": _make_no_video_filter(0),
    "no-video-blue": _make_no_video_filter((0, 0, 200)),
}
USABLE_FILTERS = {
    "plain": lambda image, _: image,
    "dim": lambda image, seed: add_noise(image * 0.15 + 5, 2, seed),
    "hazy": lambda image, seed: add_noise(image * 0.2 + 150, 2, seed),
    "soft": lambda image, seed: add_noise(blur_image(image, 0.003), 2, seed),
}
