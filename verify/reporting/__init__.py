"""All that ``ttport verify`` finds, as one outcome and as a page."""
