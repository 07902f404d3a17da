"""The Beam graph and the runners. `launch.py` is where a run starts."""
