"""Similarity matrices, computed on demand or stored, behind one interface."""
