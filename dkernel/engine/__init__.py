"""Any input as blocks of rows, the plans that sweep them, and the only builder of dask graphs."""
