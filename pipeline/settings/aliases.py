"""Other names for settings, as other tools spell them. They work as flags and as keys of a --config file."""

ALIASES = {"input": "input_dir", "tokenizer": "encoder_path", "seq_len": "chunk_size", "workers": "processes"}


def spellings(name: str) -> list[str]:
    """The flags of a setting: its own, and then its aliases."""
    return [f"--{name}", *(f"--{alias}" for alias, meant in ALIASES.items() if meant == name)]
