"""Compiled code: the one all-pairs sweep, and the stages that it is assembled from."""
