"""How long device ops would take on a card: a physical model, fitted to profiles from silicon."""
