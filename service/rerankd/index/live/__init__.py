"""Writes to an index folder: a journal, the arms that search it beside a generation, and compaction."""
