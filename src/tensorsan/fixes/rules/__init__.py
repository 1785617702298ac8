"""Rules: each takes a Problem and yields candidates, the best first. Those that do not apply yield none."""
