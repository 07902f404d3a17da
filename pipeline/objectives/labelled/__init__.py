"""What the objectives with labels share: reading labels, and examples that are padded as BERT's are."""
