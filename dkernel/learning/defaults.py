"""Defaults that functions, estimators and commands share. Importing it loads nothing else."""

#: The most landmarks, and how they are selected.
N_COLUMNS = 1000
METHOD = "rpcholesky"
#: The kernel, and its γ for regression and components, and for clustering.
KERNEL = "rbf"
GAMMA = "median"
CLUSTERING_GAMMA = "neighbors"
#: The parameters of the polynomial and Matérn kernels.
DEGREE = 3
COEF0 = 1.0
NU = 1.5
#: The ridge penalty, and what stands for a parameter of ridge regression that was not given.
ALPHA = "cv"
AUTO = "auto"
#: The starts of k-means.
N_INIT = 10
