"""The request path and its steps. Start at `Pipeline.run`, in pipeline.py."""
