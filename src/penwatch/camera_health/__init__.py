"""Detect blind, frozen and shifted cameras from their frames."""
