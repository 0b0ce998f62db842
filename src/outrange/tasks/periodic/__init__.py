"""Tasks that train on some periods and test on others."""
