"""Searching for a cheaper precision plan, and confirming it on other photos."""
