"""Frozen DINOv2 features: one vector per 14 by 14 pixel patch of an image."""

from functools import cache

import cv2
import numpy as np
import timm
import torch

from penwatch.architectures.compact import IMAGENET_MEAN, IMAGENET_STD
from penwatch.architectures.dinov2 import PATCH_PX, load_dinov2
from penwatch.schemas.boxes import Floats, Image


class Backbone:
    def __init__(self, device: str) -> None:
        has_bfloat16 = device == "cuda" or torch.cpu._is_avx512_bf16_supported()
        self._device, self._dtype = device, torch.bfloat16 if has_bfloat16 else torch.float32
        self._network = load_dinov2().to(device, self._dtype)
        # timm would resample the position embeddings for every image.
        self._get_positions = cache(self._resample_positions)

    @torch.inference_mode()
    def extract_patch_features(self, image: Image, width_px: float) -> Floats:
        """Return features shaped (rows, columns, 384), for `image` resized to about `width_px`."""
        columns = max(2, round(width_px / PATCH_PX))
        rows = max(2, round(columns * image.shape[0] / image.shape[1]))
        size = columns * PATCH_PX, rows * PATCH_PX
        scaled = cv2.resize(image, size, interpolation=cv2.INTER_AREA) / np.float32(255)
        pixels = torch.from_numpy((scaled - np.array(IMAGENET_MEAN)) / IMAGENET_STD)
        network = self._network
        batch = pixels.permute(2, 0, 1)[None].to(self._device, self._dtype)
        tokens = network.patch_embed(batch).flatten(1, 2)
        tokens = torch.cat([network.cls_token, tokens], 1) + self._get_positions(rows, columns)
        features = network.norm(network.blocks(tokens))[0, 1:]
        return features.reshape(rows, columns, -1).float().cpu().numpy()

    def _resample_positions(self, rows: int, columns: int) -> torch.Tensor:
        return timm.layers.resample_abs_pos_embed(self._network.pos_embed, [rows, columns])
