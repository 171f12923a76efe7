"""Calls whose results, errors included, are compared between tokc and a reference."""

from tokc.compiler.verify import check_recording, record_reference
from tokc.compiler.verify.references import load_reference

FIELDS = ("ids", "tokens", "offsets", "word_ids", "type_ids", "special_tokens_mask", "attention_mask", "sequence_ids")
PANIC, ERROR = "the reference panics", "an error"


def capture_result(call, *arguments, **options):
    """Calls a reference library, whose errors have no specific type. Returns the result, ERROR or PANIC."""
    try:
        return call(*arguments, **options)
    except Exception:
        return ERROR
    except BaseException as error:
        if type(error).__name__ != "PanicException":
            raise
        return PANIC


def capture_tokc_result(call, *arguments, **options):
    """Calls tokc, which reports invalid input as a ValueError. Any other exception fails the test."""
    try:
        return call(*arguments, **options)
    except ValueError:
        return ERROR


def get_fields(encoding, names=FIELDS):
    return encoding if encoding in (PANIC, ERROR) else {name: getattr(encoding, name) for name in names}


def derive_per_isa(tok):
    return [tok.derive(isa=isa) for isa in tok.isas]


def decode_incrementally(tok, ids, **options):
    stream = tok.decode_stream(**options)
    return "".join(map(stream.step, ids)) + stream.finish()


def check_module(tokenizer, source):
    """The check of `tokc compile`, for a tokenizer that is already loaded."""
    return check_recording(tokenizer, record_reference(load_reference(source)), source)
