"""The plug-in under SGLang's own plug-in loader, tokenizer loader and detokenizer. No server is started."""

from array import array
from types import SimpleNamespace

import pytest
import tokenizers
from sglang.srt import plugins
from sglang.srt.managers import detokenizer_manager
from sglang.srt.managers.incremental_detokenize import DetokenizeHeader, DetokenizeStateTable

import tokc.hf
from support.drop_in import PASSAGE, TEXTS, assert_same_outcome


@pytest.fixture(scope="module")
def tokenizer_pair(chat_model):
    """What the detokenizer process loads, with the plug-in disabled and with it enabled."""
    loaded = []
    with pytest.MonkeyPatch.context() as patch:
        for variable_value in ("0", "1"):
            patch.setenv("TOKC_SGLANG", variable_value)
            patch.setattr(plugins, "_plugins_loaded", False)
            plugins.load_plugins()
            loaded.append(detokenizer_manager.get_tokenizer(chat_model))
    return loaded


def test_the_environment_variable_enables_wrapping(tokenizer_pair):
    assert [tokc.hf.compiled(tokenizer) is not None for tokenizer in tokenizer_pair] == [False, True]
    chat = [{"role": "user", "content": PASSAGE}]
    assert assert_same_outcome(lambda t: [t(TEXTS), t.encode(TEXTS[5]), t.apply_chat_template(chat)], *tokenizer_pair)


@pytest.mark.parametrize("disable_batch_decode", [False, True])
def test_the_detokenizer(tokenizer_pair, disable_batch_decode, monkeypatch):
    def stream_text(tokenizer):
        # The constructor opens the server's sockets, so only what decoding reads is set.
        manager = object.__new__(detokenizer_manager.DetokenizerManager)
        manager.tokenizer, manager.disable_tokenizer_batch_decode = tokenizer, disable_batch_decode
        manager.detokenize_state_table = table = DetokenizeStateTable(capacity=8)
        prompt = array("i", tokenizer.encode(TEXTS[0]))
        header_options = {"spaces_between_special_tokens": True, "no_stop_trim": False, "http_worker_ipc": None}
        headers = [
            DetokenizeHeader(prompt_tail_ids=prompt, skip_special_tokens=skip_special_tokens, **header_options)
            for skip_special_tokens in (False, True)
        ]
        states = [
            table.start(rid=rid, header=header, vocab_size=None) for rid, header in zip("ab", headers, strict=True)
        ]
        step = SimpleNamespace(rids=["a", "b"], finished_reasons=[None, None])
        deltas = []
        for count, id in enumerate(tokenizer.encode(PASSAGE + "<|im_end|>"), 1):
            for state in states:
                state.append_row(rid="", output_ids=[id], completion_tokens=count, is_beam=False, vocab_size=None)
            deltas.append(manager._decode_batch_token_id_output(step, states))
        return deltas

    expected = stream_text(tokenizer_pair[0])
    tokc.hf.compiled(tokenizer_pair[1])
    for method in ("encode_batch", "decode"):
        monkeypatch.delattr(tokenizers.Tokenizer, method)
    assert stream_text(tokenizer_pair[1]) == expected
    assert ["".join(row) for row in zip(*expected, strict=True)] == [PASSAGE + "<|im_end|>", PASSAGE]
