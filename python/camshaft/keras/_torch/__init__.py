"""Writes a network as the source of a PyTorch module."""
