"""The fastest CPU engine: a small C kernel, compiled on first use, that runs a whole encoder in one call."""
