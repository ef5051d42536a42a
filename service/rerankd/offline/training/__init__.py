"""Turns a sweep and its judgments into training rows, and those into a reranker that is measured before it is kept."""
