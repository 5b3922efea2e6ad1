"""Detector networks and their files. Importing this package does not import PyTorch.

The attribute names of an `nn.Module` are keys in released weight files, so they cannot change.
"""
