"""Stored datasets: the manifest, containers, trainers and loaders. A training machine imports only this."""
