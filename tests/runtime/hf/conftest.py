import pytest

from tokc.hf import state


@pytest.fixture(scope="module")
def use_generic_build(build_tokenizer):
    """Replaces the C compiler with the generic build. test_hf_modules.py uses the real one."""
    modules = {}

    def find_or_build(field, key, *, source, **options):
        if key not in modules:
            modules[key] = build_tokenizer(source())
        return modules[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(state, "find_or_compile", find_or_build)
        yield
