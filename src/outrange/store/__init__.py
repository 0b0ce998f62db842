"""Study and run folders, and their format."""
