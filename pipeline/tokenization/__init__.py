"""From --encoder_path to a `Tokenizer`. `prepare` runs once, in the launcher; `load` runs in every worker."""
