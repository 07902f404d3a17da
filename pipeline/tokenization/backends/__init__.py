"""The table of libraries that run tokenizers. A new one is a module here that defines a `Backend`, and a line below."""

from pipeline.tokenization.backends import huggingface, sentence_piece

# The first that recognises a file opens it.
_IN_ORDER = (
    sentence_piece.BACKEND,
    huggingface.BACKEND,
)
BACKENDS = {backend.name: backend for backend in _IN_ORDER}
