"""An encoder path to an `Encoder`. `prepare` runs once, in the launcher; `load` runs in every worker."""
