"""Low-rank approximation: which columns to select, their core, and the error that is left."""
