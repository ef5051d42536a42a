"""From a corpus to an index's next generation."""
