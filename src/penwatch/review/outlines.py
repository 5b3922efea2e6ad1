"""Write a camera's pens and ignored areas to the site file, preserving its other content."""

import codecs
import io
import re
import shutil
import unicodedata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel, Field
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.util import load_yaml_guess_indent

from penwatch.datasets.files import read_lines
from penwatch.errors import SettingsError
from penwatch.schemas.stored import compute_digest
from penwatch.site import Camera, Outline, load_site
from penwatch.site.settings import MAX_PENS, Name, Pen

YAML_COMMENT = re.compile(r"(?:^|\s)(#.*)")


class CameraOutlines(BaseModel):
    pens: dict[Name, Pen] = Field(min_length=1, max_length=MAX_PENS)
    ignore: list[Outline] = Field(max_length=MAX_PENS)

    @property
    def version(self) -> str:
        return compute_digest(self)


def render_updated_site_file(path: Path, name: str, index: int, outlines: CameraOutlines) -> bytes:
    """Return the site file `path` with `outlines` in entry `index` of the camera `name`.

    Raise `SettingsError` if the edit would also change other settings.
    """
    cameras, old_content = load_site(path).cameras, path.read_bytes()
    old_text, entries = "\n".join(read_lines(path)) + "\n", list(cameras[name])
    message = f"{path} shares the settings of {name} through YAML aliases. Edit it by hand."
    try:
        text = _edit_yaml(old_text, name, index, entries[index], outlines)
    except YAMLError, KeyError, IndexError:
        raise SettingsError(message) from None
    # Comments that were inside a replaced outline, or after a deleted pen, move to the end.
    comments = YAML_COMMENT.findall(old_text)
    text += "".join(f"{comment}\n" for comment in comments if comment.strip() not in text)
    content = text.replace("\n", "\r\n" if b"\r" in old_content else "\n").encode()
    entries[index] = entries[index].model_copy(update=dict(outlines))
    with TemporaryDirectory() as temp_directory:
        Path(temp_directory, path.name).write_bytes(content)
        if load_site(Path(temp_directory, path.name)).cameras != cameras | {name: entries}:
            raise SettingsError(message)
    return codecs.BOM_UTF8 + content if old_content.startswith(codecs.BOM_UTF8) else content


def replace_file(path: Path, content: bytes) -> None:
    """Replace `path` atomically, so that a concurrent run never reads a partial file."""
    target_path = path.resolve()
    with TemporaryDirectory(dir=target_path.parent, prefix=".") as temp_directory:
        temp_path = Path(temp_directory, target_path.name)
        temp_path.write_bytes(content)
        shutil.copymode(target_path, temp_path)
        temp_path.replace(target_path)


def _edit_yaml(text: str, name: str, index: int, camera: Camera, outlines: CameraOutlines) -> str:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    document, sequence_indent, dash_offset = load_yaml_guess_indent(text, yaml=yaml)
    cameras_node, dash_offset = document["cameras"], dash_offset or 0
    mapping_indent = max(2, cameras_node.lc.col - document.lc.col)
    yaml.indent(mapping_indent, max(sequence_indent or 2, dash_offset + 2), dash_offset)
    node = cameras_node[_map_key_texts(cameras_node, text)[name]]
    camera_node = node[index] if isinstance(node, list) else node
    if outlines.pens != camera.pens:
        _edit_pens(camera_node, text, camera.pens, outlines.pens)
    if outlines.ignore != camera.ignore:
        camera_node["ignore"] = _to_flow_sequence(outlines.ignore)
    buffer = io.StringIO()
    yaml.dump(document, buffer)
    return buffer.getvalue()


def _map_key_texts(node: CommentedMap, text: str) -> dict[str, Any]:
    """Map the source text of each key to its parsed value. `load_site` reads `01` as a string."""

    def get_key_text(key: Any) -> str:
        if isinstance(key, str):
            return unicodedata.normalize("NFC", key)
        line, column = node.lc.key(key)
        return text.splitlines()[line][column:].partition(":")[0].strip()

    return {get_key_text(key): key for key in node}


def _edit_pens(
    camera_node: CommentedMap, text: str, old_pens: dict[str, Pen], new_pens: dict[str, Pen]
) -> None:
    node = camera_node["pens"]
    keys = _map_key_texts(node, text)
    if node.anchor.value or "pens" not in dict(camera_node.non_merged_items()):
        camera_node["pens"] = node = CommentedMap(node.items())  # Other cameras may share it.
    for name in old_pens.keys() - new_pens.keys():
        del node[keys[name]]
    for name, pen in new_pens.items():
        if pen != old_pens.get(name):
            outline = _to_flow_sequence(pen.outline)
            node[keys.get(name, name)] = (
                {"name": pen.name, "outline": outline} if pen.name else outline
            )


def _to_flow_sequence(value: Any) -> Any:
    """Convert nested coordinates to YAML flow style, with 0 and 1 as integers."""
    if not isinstance(value, list | tuple):
        return int(value) if value in (0, 1) else value
    sequence = CommentedSeq(map(_to_flow_sequence, value))
    sequence.fa.set_flow_style()
    return sequence
