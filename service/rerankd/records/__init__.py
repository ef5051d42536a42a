"""The one record that the request log and a sweep both write, and that all analysis reads."""
