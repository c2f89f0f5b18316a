"""Exact nearest neighbours: the search, the votes and the graphs."""
