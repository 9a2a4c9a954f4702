"""Estimating how long a card takes, from the device ops that ttnn would launch."""
