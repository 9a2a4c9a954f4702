"""What a frame costs: device ops, memory, the matrix unit's work, and time on a card."""
