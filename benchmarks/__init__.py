"""Ratios to a peer that is timed in the same run. It needs the ``benchmark`` extra, ttsim, and an idle machine."""
