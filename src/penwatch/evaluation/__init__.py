"""Model evaluation: box metrics on labeled images, and event metrics against known mounts."""
