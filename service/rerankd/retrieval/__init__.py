"""The first stage: the index on disk, how it is built, and the arms that search it."""
