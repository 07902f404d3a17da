"""--tokenizer_engine gigatoken: a faster library encodes, and the tokenizer's own library checks it."""
