"""The protobuf messages of `sentencepiece.sentencepiece_pb2`."""

from tokc.reference_library import make_module_getattr

__getattr__ = make_module_getattr("sentencepiece.sentencepiece_pb2")
