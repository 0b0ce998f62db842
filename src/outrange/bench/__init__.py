"""Our speed beside that of the code that people would otherwise run."""
