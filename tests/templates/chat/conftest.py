import pytest

from support.chat import TEMPLATE, create_chat_model, load_chat_reference


@pytest.fixture(scope="session")
def base_tokenizer(build_tokenizer):
    """The chat model with no chat template."""
    return build_tokenizer(create_chat_model())


@pytest.fixture(scope="session")
def tokenizer(base_tokenizer):
    return base_tokenizer.derive(chat_template=TEMPLATE)


@pytest.fixture(scope="session")
def reference():
    return load_chat_reference()
