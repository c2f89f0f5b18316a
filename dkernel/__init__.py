"""Kernel methods for data whose n×n similarity matrix cannot fit in memory."""

__version__ = "0.1.0"
