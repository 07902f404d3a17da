"""A filter of one's own, which mixture.toml names."""


def is_not_generated(record):
    return "do not edit" not in record["text"][:200].lower()
