"""Render, share and serve the daily HTML reports, and encode their clips and stills."""
