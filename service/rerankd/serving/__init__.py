"""The parts of the request path that rerankd.pipeline strings together."""
