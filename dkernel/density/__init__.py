"""Histograms, Parzen windows and nearest-neighbour densities, and the choice of their sizes."""
