"""The template language: equality with jinja2, refusals and limits."""

import json
import random
import re
import threading

import pytest
from jinja2.defaults import DEFAULT_FILTERS, DEFAULT_TESTS
from jinja2.utils import Cycler, Joiner

from support.chat import make_dialog
from support.generators import get_seeds
from support.jinja_generator import compare_with_jinja, generate_template
from tokc.compiler.c_layout import TEMPLATES
from tokc.templates.compiled_package.chat.expressions import UNSUPPORTED_FILTERS
from tokc.templates.compiled_package.chat.program import ConstantType, Opcode, Operator


def render_template(tokenizer, template, **variables):
    return tokenizer.derive(chat_template=template).render_chat(make_dialog("Hi"), **variables)


@pytest.mark.parametrize("non_ascii", ["é", "中", "😀"])
@pytest.mark.parametrize("ensure_ascii", [False, True])
def test_tojson_escapes_strings_of_every_length_and_width(base_tokenizer, non_ascii, ensure_ascii):
    rng = random.Random(0)
    texts = [
        "".join(rng.choices(["a", non_ascii, *'"\\\n\t\x01\x7f'], [plain_weight, *[1] * 7], k=length))
        for plain_weight in (0, 10, 1000)
        for length in (*range(200), 20_000)
    ]
    template = f"{{{{ texts | tojson(ensure_ascii={ensure_ascii}) }}}}"
    assert render_template(base_tokenizer, template, texts=texts) == json.dumps(texts, ensure_ascii=ensure_ascii)


def test_random_templates_match_jinja(base_tokenizer):
    seeds = get_seeds(400)
    compared_count = sum(compare_with_jinja(base_tokenizer, generate_template(random.Random(seed))) for seed in seeds)
    assert compared_count > len(seeds) // 3


@pytest.mark.parametrize(
    "template",
    [
        # Whitespace control and line endings.
        "  {% if true %}\r\n  a\r\n  {%+ endif %}\n{# note #}\n b {{- ' c ' -}} \n{% raw %}{{ d }}{% endraw %}\n",
        # An assignment in a loop lasts for one iteration; one in a branch lasts for the scope.
        (
            "{% for n in numbers %}{{ x }}{% set x = n %}{{ x }}{% endfor %}{{ x }}{% if y %}"
            "{% set x = 1 %}{% endif %}{{ x }}"
        ),
        # A macro sees a variable's value at the call, but not the caller's own variables.
        "{% macro m() %}{{ a }}{{ n }}{% endmacro %}{{ m() }}{% set a = 1 %}{% for n in [2] %}{{ m() }}{% endfor %}",
        "{% for n in [1] %}{{ text }}{% endfor %}{% set text = 2 %}",
        (
            "{% macro outer(a) %}{% macro inner(b) %}{{ a }}{{ b }}{% endmacro %}{{ inner(a + 1) }}"
            "{% endmacro %}{{ outer(1) }}"
        ),
        "{% macro m(n) %}{{ n }}{{ m(n - 1) if n }}{% endmacro %}{{ m(50) }}",
        # A loop's filter sees what the body assigned, unless loop.last reads ahead.
        "{% set s = namespace(n=0) %}{% for n in numbers if s.n < 2 %}{% set s.n = s.n + 1 %}{{ n }}{% endfor %}",
        (
            "{% set s = namespace(n=0) %}{% for n in numbers if s.n < 2 %}{{ loop.last }}"
            "{% set s.n = s.n + 1 %}{% endfor %}"
        ),
        # A generator is true when empty, is consumed once, and raises only for the items that are read.
        (
            "{% set g = numbers|select('odd') %}{{ g|first }}{{ g|list }}{{ g|list }}{{ 1 if g }}"
            "{{ [[1], 2]|map('length')|first }}"
        ),
        # Appending in place must not change the earlier value.
        (
            "{% set a = [1] + [2] %}{% set b = a + [3] %}{% set c = a + [4] %}{{ a }}{{ b }}{{ c }}"
            "{{ a[:1] + [5] }}{{ b }}"
        ),
        "{% set a = x+x+x+x+x + x %}{% set b = a + x %}{% set c = b + 'c' %}{% set d = b + 'd' %}{{ b }}{{ c }}{{ d }}",
        "{{ '\"' + table.a|tojson|safe + '<' }}{{ ('<'|safe) ~ '>' }}",
        "{{ table.items is callable }}{{ table['items'] }}{{ table.pop is defined }}{{ rows[0]['keys'] is defined }}",
        (
            "{% if false %}{{ text|no_such_filter }}{% endif %}{{ 2 ** 100 }}{{ -7 // 2 }}{{ 1e100 }}"
            "{{ [0.1, 0.2, 0.3]|sum }}"
        ),
        # jinja2 applies the sign of a constant base after the power, unless the exponent is constant too.
        "{{ (-2) ** y }} {{ (1 - 3.5) ** y }} {{ 2 ** y }} {{ true ** y }} {{ (-2) ** 4 }} {{ (-y) ** y }}",
        "{{ " + " + ".join(["x", "'-'"] * 40) + " }}{{ strftime_now('%Y')|length }}",
    ],
)
def test_template_matches_jinja(base_tokenizer, template):
    assert compare_with_jinja(base_tokenizer, template)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("a\n{% include 'other' %}", "line 2: the tag 'include' is not supported"),
        ("\n\n{% from 'other' import m %}", "line 3: the tag 'from' is not supported"),
        ("{% extends 'other' %}", "line 1: the tag 'extends' is not supported"),
        ("{% autoescape true %}{% endautoescape %}", "the tag 'autoescape' is not supported"),
        ("\n{{ messages|random }}", "line 2: the filter 'random' is not supported"),
        ("{{ messages|from_json }}", "there is no filter named 'from_json'"),
        ("{{ lipsum() }}", "'lipsum' is not supported"),
        ("a\nb\n{% if %}", "line 3: Expected an expression"),
        ("{% for m in messages %}{% macro f() %}{% break %}{% endmacro %}{% endfor %}", "'break' is outside a loop"),
        ("{{ x" + "|trim" * 200 + " }}", "nesting exceeds"),
        ("{{ " + "(" * 2000 + "1" + ")" * 2000 + " }}", "nesting exceeds"),
        ("x" * (2**20 + 1), "characters exceed the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_unsupported_template_is_refused_with_its_line(base_tokenizer, template, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        base_tokenizer.derive(chat_template=template)


@pytest.mark.parametrize(
    ("template", "limit"),
    [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "steps"),
        ("{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(60) }}", "memory limit|steps"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nesting limit"),
        ("{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "nesting limit"),
        (
            "{% set s = namespace(v=[]) %}{% for a in range(9999) %}{% set s.v = [s.v] %}{% endfor %}{{ s.v }}",
            "nesting",
        ),
        (
            (
                "{% set s = namespace(v=[1]) %}{% for a in range(9999) %}{% set s.v = s.v|select %}"
                "{% endfor %}{{ s.v|list }}"
            ),
            "nesting",
        ),
        ("{% set s = namespace(v='ab') %}{% for a in range(99) %}{% set s.v = s.v + s.v %}{% endfor %}", "limit"),
        ("{{ 'a' * 10 ** 12 }}", "length limit"),
        ("{{ [0] * 10 ** 12 }}", "length limit"),
        ("{{ 'a'.center(10 ** 12) }}", "length limit"),
        ("{{ [1]|batch(10 ** 12, 0)|list }}", "memory limit"),
        ("{{ [1]|tojson(indent=10 ** 12) }}", "length limit"),
        ("{{ '%9999999999d' % 1 }}", "width exceeds"),
        ("{{ '{:9999999999}'.format(1) }}", "width exceeds"),
        ("{{ 9 ** (9 ** 9) }}", "limit of 16384 bits"),
        ("{{ 1|round(-10 ** 9) }}", "precision"),
        ("{{ range(10 ** 9)|length }}", "limit of 100000 items"),
    ],
)
def test_template_resources_are_bounded(base_tokenizer, template, limit):
    with pytest.raises(ValueError, match=limit):
        render_template(base_tokenizer, template)


def test_deep_recursion_on_a_small_stack_is_an_error(base_tokenizer):
    tokenizer = base_tokenizer.derive(
        chat_template="{% macro m() %}{{ m()" + "|trim" * 80 + " }}{% endmacro %}{{ m() }}"
    )
    errors = []

    def record_render_error():
        errors.append(pytest.raises(ValueError, tokenizer.render_chat, make_dialog("Hi")))

    previous_size = threading.stack_size(512 << 10)
    try:
        thread = threading.Thread(target=record_render_error)
        thread.start()
    finally:
        threading.stack_size(previous_size)
    thread.join()
    assert len(errors) == 1


def test_accumulating_in_a_namespace_takes_linear_memory(base_tokenizer):
    template = (
        "{% set s = namespace(text='', items=[]) %}{% for n in range(50000) %}"
        "{% set s.text = s.text + 'ab' %}{% set s.items = s.items + [n] %}{% endfor %}"
        "{{ s.text|length }} {{ s.items|length }}"
    )
    assert render_template(base_tokenizer, template) == "100000 50000"


def test_template_reaches_no_python_attribute(base_tokenizer):
    class Image:
        secret = "secret"

    template = (
        "{{ image }}|{{ image.secret }}|{{ ''.__class__ }}|"
        "{{ raise_exception.__globals__ }}|{{ '{0.__class__}'.format('') }}"
    )
    assert render_template(base_tokenizer, template, image=Image()) == "<Image>||||"


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1", 1),
        ("1.5", 1.5),
        ("'a'", "a"),
        ("range(1)", range(1)),
        ("{}.keys()", {}.keys()),
        ("{}.values()", {}.values()),
        ("cycler(1)", Cycler(1)),
        ("joiner()", Joiner()),
    ],
)
def test_no_public_attribute_is_silently_undefined(base_tokenizer, expression, value):
    tokenizer = base_tokenizer.derive(chat_template=f"{{{{ ({expression})|attr(name) is defined }}}}")
    for name in (name for name in dir(value) if not name.startswith("_")):
        try:
            assert tokenizer.render_chat(make_dialog("Hi"), name=name) == "True", name
        except ValueError as error:
            assert re.match(f"the attribute '{name}' of .* is not supported", str(error))


def test_every_filter_and_test_of_jinja_is_implemented_or_refused(base_tokenizer):
    template = "{{ filters|select('filter')|join(' ') }}\n{{ tests|reject('test')|list }}"
    text = render_template(base_tokenizer, template, filters=[*DEFAULT_FILTERS], tests=[*DEFAULT_TESTS])
    implemented_filters, missing_tests = text.split("\n")
    assert set(implemented_filters.split()) == DEFAULT_FILTERS.keys() - UNSUPPORTED_FILTERS
    assert missing_tests == "[]"


@pytest.mark.parametrize(
    ("enumeration", "prefix"), [(Opcode, "OP_"), (Operator, "OPERATOR_"), (ConstantType, "CONSTANT_")]
)
def test_enumerations_match_the_c_header(enumeration, prefix):
    header = re.sub(r"(?s)/\*.*?\*/", "", (TEMPLATES / "python" / "chat" / "program.h").read_text())
    assert re.findall(rf"\b{prefix}(\w+)", header) == [member.name for member in enumeration]
