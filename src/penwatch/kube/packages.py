"""Load the compiled pipelines and substitute the user's container images."""

import re
from dataclasses import dataclass
from pathlib import Path

from penwatch.errors import SettingsError
from penwatch.schemas.stored import compute_digest

PIPELINES = ("nightly", "backfill", "retrain")
# The .invalid domain never resolves, so an unsubstituted file cannot pull a third party's image.
CPU_IMAGE = "images.invalid/penwatch:cpu"
GPU_IMAGE = "images.invalid/penwatch:cuda"


@dataclass(frozen=True)
class PipelinePackage:
    name: str
    text: str

    @property
    def version(self) -> str:
        """A content-addressed name, so that the same package is never uploaded twice."""
        return f"{self.name}-{compute_digest(self.text)[:12]}"


def load_package(pipeline: str, image: str, gpu_image: str | None = None) -> PipelinePackage:
    """Return the compiled `pipeline` with its image placeholders replaced."""
    images = {CPU_IMAGE: image, GPU_IMAGE: gpu_image or image}
    for reference in images.values():
        if not re.fullmatch(r"[a-zA-Z0-9][\w./:@-]*\w", reference, re.ASCII) or "://" in reference:
            raise SettingsError(
                f"{reference!r} is not an image. Write it as REGISTRY/penwatch:TAG."
            )
    directory = Path(__file__).with_name("compiled")
    if not directory.is_dir():  # A source checkout, not a wheel.
        directory = Path(__file__).parents[3] / "pipelines" / "compiled"
    text = (directory / f"{pipeline}.yaml").read_text("utf-8")
    placeholders = "|".join(map(re.escape, images))
    rendered = re.sub(placeholders, lambda match: f'"{images[match[0]]}"', text)
    return PipelinePackage(f"penwatch-{pipeline}", rendered)
