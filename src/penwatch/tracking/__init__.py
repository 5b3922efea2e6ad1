"""Associate detections across frames, and select the ones to confirm."""
