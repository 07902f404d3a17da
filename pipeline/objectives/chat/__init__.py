"""Chat data: from a record's fields to token ids and a loss mask.

    layouts, messages   a record's fields become a `Conversation`
    prompts             its prompt is put together, and taken off replies that repeat it
    template, sandbox   the chat template renders it, as in transformers
    locating            a second rendering, with marks, shows where each message's text went
    replies             the generation prompt and the end tokens around that text bound each reply
    tokens              those stretches of text become a mask over the ids
    encoder             all of the above for one conversation
    objective           the base class of `sft` and `preference`

Only `encoder` and what it imports need Jinja, which is slow to import.
"""
