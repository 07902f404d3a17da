"""Turns settings into a frozen `Plan`. `plan.py` is where to start."""
