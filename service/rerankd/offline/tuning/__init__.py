"""Chooses a server's weights, ladder and calibration by replaying a sweep."""
