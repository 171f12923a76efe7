"""The plug-in under vLLM's own plug-in loader, renderer and detokenizer. No engine is started."""

import pickle

import pytest
import tokenizers
from vllm.config import ModelConfig, VllmConfig
from vllm.config.device import DeviceConfig
from vllm.plugins import load_general_plugins
from vllm.renderers import ChatParams, TokenizeParams
from vllm.renderers.registry import renderer_from_config
from vllm.sampling_params import SamplingParams
from vllm.tokenizers import get_tokenizer
from vllm.tokenizers.hf import maybe_make_thread_pool
from vllm.v1.engine import EngineCoreRequest
from vllm.v1.engine.detokenizer import FastIncrementalDetokenizer, IncrementalDetokenizer

import tokc.hf
from support.drop_in import PASSAGE, TEXTS, assert_same_outcome

CHAT = [{"role": "user", "content": PASSAGE}]


@pytest.fixture(scope="module", autouse=True)
def load_plugins():
    load_general_plugins()


@pytest.fixture(scope="module")
def tokenizer_pair(chat_model):
    return [get_tokenizer(chat_model, tokenizer_mode=mode) for mode in ("hf", "tokc")]


def call_methods(tokenizer):
    ids = [tokenizer.encode(text, truncation=True, max_length=16) for text in TEXTS]
    return [
        *(ids, tokenizer(TEXTS, return_special_tokens_mask=True), tokenizer.decode(ids[1])),
        *(tokenizer.apply_chat_template(CHAT), tokenizer.max_token_id, tokenizer.max_chars_per_token, len(tokenizer)),
    ]


def test_only_the_new_mode_is_wrapped(tokenizer_pair):
    assert [tokc.hf.compiled(tokenizer) is not None for tokenizer in tokenizer_pair] == [False, True]
    assert type(tokenizer_pair[0]).__name__ == type(tokenizer_pair[1]).__name__
    assert assert_same_outcome(call_methods, *tokenizer_pair)


def test_pooled_and_pickled_copies_use_the_module(tokenizer_pair, monkeypatch):
    ids = tokenizer_pair[0].encode(PASSAGE, truncation=True, max_length=16)
    pool = maybe_make_thread_pool(pickle.loads(pickle.dumps(tokenizer_pair[1])), 2)
    monkeypatch.delattr(tokenizers.Tokenizer, "encode_batch")
    for copy in pool, pickle.loads(pickle.dumps(pool)):
        assert copy.encode(PASSAGE, truncation=True, max_length=16) == ids


def test_the_renderer(chat_model, monkeypatch):
    def render_prompts(mode):
        model = ModelConfig(chat_model, tokenizer_mode=mode)
        renderer = renderer_from_config(VllmConfig(model_config=model, device_config=DeviceConfig("cpu")))
        limits = TokenizeParams(max_total_tokens=512)
        prompts = renderer.render_chat([CHAT], ChatParams(), limits)[1]
        prompts += renderer.render_cmpl([{"prompt": PASSAGE}], limits)
        return [list(prompt["prompt_token_ids"]) for prompt in prompts]

    expected = render_prompts("hf")
    monkeypatch.delattr(tokenizers.Tokenizer, "encode_batch")
    assert render_prompts("tokc") == expected and all(expected)


@pytest.mark.parametrize("skip_special_tokens", [False, True])
def test_the_detokenizer(tokenizer_pair, skip_special_tokens):
    def stream_text(tokenizer):
        unused_fields = dict.fromkeys(
            ["mm_features", "pooling_params", "lora_request", "cache_salt", "data_parallel_rank"]
        )
        request = EngineCoreRequest(
            request_id="1",
            prompt_token_ids=tokenizer.encode(TEXTS[0]),
            sampling_params=SamplingParams(skip_special_tokens=skip_special_tokens),
            arrival_time=0,
            **unused_fields,
        )
        detokenizer = IncrementalDetokenizer.from_new_request(tokenizer, request)
        assert isinstance(detokenizer, FastIncrementalDetokenizer)
        deltas = []
        for id in tokenizer.encode(PASSAGE + "<|im_end|>"):
            detokenizer.update([id], False)
            deltas.append(detokenizer.get_next_output_text(False, True))
        return deltas

    assert assert_same_outcome(stream_text, *tokenizer_pair)
    assert "".join(stream_text(tokenizer_pair[1])) == PASSAGE + ("" if skip_special_tokens else "<|im_end|>")
