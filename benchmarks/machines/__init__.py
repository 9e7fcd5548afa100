"""Ceilings and transfers beside their peers."""
