"""Ridge regression, principal components and spectral clustering, from a matrix's landmarks."""
