"""Tasks that ask for something shown earlier."""
