"""Download pretrained weights from the Hugging Face Hub."""

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from penwatch.errors import PenwatchError

WEIGHTS_FILE = "model.safetensors"


def download_weights(repository: str) -> str:
    """Return the local path of the safetensors file in `repository`, downloading it if needed."""
    # timm's loader contacts the hub even if the file is cached, and may fall back to a pickle.
    path = try_to_load_from_cache(repository, WEIGHTS_FILE)
    try:
        return path if isinstance(path, str) else hf_hub_download(repository, WEIGHTS_FILE)
    except Exception as error:  # The client propagates its HTTP library's exceptions.
        raise PenwatchError(
            f"The pretrained backbone {repository} is not cached and could not be downloaded. "
            "Run this once with access to huggingface.co, or point HF_HOME at a copy of the cache."
        ) from error
