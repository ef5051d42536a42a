"""Scores a set of queries once, through the serving code, and keeps enough to replay other settings offline."""
