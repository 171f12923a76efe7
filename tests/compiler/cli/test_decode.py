"""`tokc decode`, on vocabularies and input that a text model does not have."""

import pytest
from tokenizers import Tokenizer, models, processors

from support.corpus import invoke_command

DNA_VOCAB = {"A": 0, "C": 1, "<s>": 2, "</s>": 3}


@pytest.mark.parametrize("model", [models.BPE(DNA_VOCAB, []), models.WordLevel(DNA_VOCAB, "absent")])
def test_template_is_omitted_if_the_vocabulary_has_no_lowercase_letters(build_tokenizer, model):
    reference = Tokenizer(model)
    reference.post_processor = processors.BertProcessing(("</s>", 3), ("<s>", 2))
    assert invoke_command(build_tokenizer(reference), "decode", "name", *reference.encode("C").ids).stdout == "C"


def test_deeply_nested_json_is_an_error(build_tokenizer):
    tokenizer = build_tokenizer(Tokenizer(models.BPE(DNA_VOCAB, [])))
    result = invoke_command(tokenizer, "decode", "name", input='{"ids":' + "[" * 200_000)
    assert result.exit_code == 1 and "not a JSON object" in result.stderr
