"""Measurements inside a model: stimuli in, arrays out. They need torch, so the analyses import them when they run."""
