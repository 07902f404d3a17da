"""The stages of --near_dedupe: link the documents that share a band, merge the links, and resolve the clusters."""
