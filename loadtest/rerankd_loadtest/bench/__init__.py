"""The benchmarks behind the figures in the docs: python -m rerankd_loadtest.bench."""
