"""Rank a day's likely mounts before any detector exists."""
