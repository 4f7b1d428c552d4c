"""Iterative proportional perturbation of a backbone, with its convergence theorem checked."""
