"""Loads tokenizer files and reads them into a Spec."""
