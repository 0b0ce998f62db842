"""Kernels fused in numba. numba is slow to import, so only a running layer imports this folder.

What is compiled is kept until its own file changes: after editing what they share, touch all.
"""
