"""Defining, running, scoring and reporting probes."""
