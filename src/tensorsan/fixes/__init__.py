"""Candidate edits for each finding, and their check by running the program again."""
