"""Measurements inside a model: stimuli in, arrays out, and no words.

They need torch, so the analyses import them when they run.
"""
