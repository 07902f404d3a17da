"""Paths to documents: discovery, input splits, compression, one file per format, fields and cleaning."""
