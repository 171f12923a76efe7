"""Pickles of wrapped tokenizers from earlier releases name `tokc.hf.engine._restore`."""

from tokc.hf.state import restore_state

_restore = restore_state
