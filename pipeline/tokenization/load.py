"""Makes the `Tokenizer` from what the launcher prepared."""

from pipeline.tokenizer import Tokenizer, TokenizerInfo


def hidden_name(token_id: int, digest: str) -> str:
    """A name for a control token that no corpus holds, and that any normaliser leaves apart from other text."""
    return f"<|control{token_id}x{digest[:24]}|>"


def load_tokenizer(model: bytes, info: TokenizerInfo, parses: bool) -> Tokenizer:
    """`parses`: a control token's literal in the text gives its id."""
    literals = {token_id: text for text, token_id in info.special_tokens.items()}
    if info.library == "sentencepiece":
        from pipeline.tokenization.sentence_piece import SentencePieceTokenizer

        return SentencePieceTokenizer(model, literals, parses)
    from pipeline.tokenization.huggingface import HuggingFaceTokenizer

    spellings = literals if parses else {token_id: hidden_name(token_id, info.digest) for token_id in literals}
    return HuggingFaceTokenizer(model, spellings, literals, parses)
