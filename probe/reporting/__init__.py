"""Draws results as one HTML file. It computes no statistic, and knows no suite, table or metric by name."""
