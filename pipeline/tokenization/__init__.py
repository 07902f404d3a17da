"""An encoder path to an `Tokenizer`. `prepare` runs once, in the launcher; `load` runs in every worker."""
