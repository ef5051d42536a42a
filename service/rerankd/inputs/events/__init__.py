"""Clicks and other events, from a table that a team already collects."""
