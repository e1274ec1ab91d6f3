"""The samplers, their stages and their MCMC kernels."""
