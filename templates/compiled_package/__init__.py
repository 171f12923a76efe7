"""Python that is copied into every compiled package. It never imports tokc, and needs jinja2 only to parse templates.

- `description`, `overlay`, `overlay_buffer`: the data that can change without a C compile, and its binary form
- `post_processor`, `added_token_matcher`, `special_tokens`, `chat`: the parts of that data
- `deriving`, `pickling`, `chunking` with `chunk_boundaries`: the Tokenizer's methods that are written in Python
"""
