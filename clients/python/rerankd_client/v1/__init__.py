"""Stubs generated from proto/rerankd/v1/search.proto by `make stubs`."""
