"""The stored atlas of known layers, and the card that sets a new layer beside them."""
