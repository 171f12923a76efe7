import pytest

from support import hub


@pytest.fixture(scope="session")
def bert(build_tokenizer):
    return hub.load_with_reference(build_tokenizer, "bert")[0]


@pytest.fixture(scope="session")
def gpt2(build_tokenizer):
    return hub.load_with_reference(build_tokenizer, "gpt2")[0]
