"""Intervals, agreement and fits: arrays in, estimates out. Nothing here imports torch."""
