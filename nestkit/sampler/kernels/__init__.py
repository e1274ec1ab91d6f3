"""MCMC kernels and rejection sampling."""
