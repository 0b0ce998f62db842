"""From a study file to runs, and their execution."""
