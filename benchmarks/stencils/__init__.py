"""Sweeps, steps and reductions beside their peers."""
