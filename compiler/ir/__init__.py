"""The intermediate representation: what a tokenizer file means."""
