"""Packs token ids into rows, and writes them as shards in an output directory."""
