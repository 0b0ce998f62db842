"""RASP-L: the language, its interpreter and enumerator, and a catalog of programs."""
