"""dev/compare: train variants over several seeds, and say which is better. docs/compare.md is its manual."""
