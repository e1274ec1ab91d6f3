"""Annealed importance sampling with Hamiltonian moves, from a fitted transport map."""
