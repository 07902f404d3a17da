"""Makes the `Encoder` from what the launcher prepared."""

from pipeline.batches import Encoder, TokenizerInfo


def hidden_name(token_id: int, digest: str) -> str:
    """A name for a control token that no corpus holds, and that any normaliser leaves apart from other text."""
    return f"<|control{token_id}x{digest[:24]}|>"


def load_encoder(model: bytes, info: TokenizerInfo, parses: bool) -> Encoder:
    """`parses`: a control token's literal in the text gives its id."""
    literals = {token_id: text for text, token_id in info.controls.items()}
    if info.library == "sentencepiece":
        from pipeline.tokenization.sentence_piece import SentencePieceEncoder

        return SentencePieceEncoder(model, literals, parses)
    from pipeline.tokenization.huggingface import HuggingFaceEncoder

    spellings = literals if parses else {token_id: hidden_name(token_id, info.digest) for token_id in literals}
    return HuggingFaceEncoder(model, spellings, literals, parses)
