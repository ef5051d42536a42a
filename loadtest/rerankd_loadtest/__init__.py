"""Load generator and benchmarks for rerankd."""
