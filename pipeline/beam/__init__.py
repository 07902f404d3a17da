"""Everything that knows Apache Beam: the transforms, its options, and submitting to a remote runner."""
