"""Timers, comparisons and counters beside their peers."""
