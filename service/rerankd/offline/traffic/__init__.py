"""Logged requests joined to their feedback, and what can be told from the two."""
