"""`rerankd learn`: from judged queries to a memory, and a config that a running server takes up."""
