"""Demux, decode, sample and index recordings."""
