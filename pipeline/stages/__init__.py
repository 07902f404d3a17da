"""The stages, as plain functions: plan, encode, reorder, assemble, lay out, write, publish. See `steps.py`."""
