"""The Chomsky suite, and word problems of groups."""
