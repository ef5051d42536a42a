"""The memory arm: past queries, each with the documents that were useful for it."""
