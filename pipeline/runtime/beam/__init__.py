"""The Beam graph, and how it is run in this process or submitted to a cluster."""
