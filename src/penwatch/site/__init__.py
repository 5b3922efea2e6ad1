"""The site file: its schema, its patterns and its loader."""

from penwatch.site.loading import load_site
from penwatch.site.settings import Camera, Day, Outline, Site

__all__ = ["Camera", "Day", "Outline", "Site", "load_site"]
