"""Paths to documents: discovery, units, compression, one file per format, fields and cleaning."""
