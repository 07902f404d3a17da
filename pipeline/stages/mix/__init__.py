"""The stages of --weights: work out each input's tokens, draw documents that add up to them, and write the copies."""
