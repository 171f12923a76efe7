"""Generates random Jinja templates, and compares tokc's rendering with jinja2's. Tests and the fuzzer share it."""

import re
import warnings

from support.chat import load_chat_reference

MESSAGES = [
    {"role": "system", "content": "  Be brief.\n\nÉté <b>&</b> 'x' "},
    {"role": "user", "content": 'a,b , "c"\r\n東京\t😀\\', "name": None},
    {"role": "assistant", "content": [{"type": "text", "text": "Hi there"}], "reasoning": "ß-hm\x7f"},
]
VARIABLES = {
    "text": "Hello, wide World",
    "numbers": [3, 1, 2, 1, -7],
    "words": ["b", "A", "a", "", "C c"],
    "table": {"b": 1, "a": [1.5, None, True, 1e-07], "items": "x", "pop": 2, 4: {}, "big": 2**70},
    "rows": [{"k": "b", "n": 2}, {"k": "A", "n": 1, "z": {"y": 0}}, {"k": "a", "n": 2}],
    "large_table": {f"k{index}": index for index in range(20)},
}

# A grammar. Leaves are separated by "|", and productions by " ; " or a newline. A capital letter in angle brackets
# expands to an expression of that type: String, Integer, List, Dict, Boolean or Any. Occasionally it expands to another
# type, which exercises the errors.
LEAVES = {
    "S": r"text|''|' '|','|'a'|'é'|'\n'|'<b>'|'k3'|'Hello'|'東'|'12'|'4.5'|x|ns.s"
    "|messages[0].content|messages[1]['content']",
    "I": "0|1|2|-1|3|-2|7|true|2.5|9223372036854775807|y|ns.i",
    "L": "numbers|words|rows|messages|[]|(1, 'a')|table.a|z|ns.l",
    "D": "table|large_table|rows[1]|messages[2]|{}",
    "B": "true|false|none|missing|add_generation_prompt",
}
PRODUCTIONS = {
    "S": r"""
        <S> + <S> + <S> ; <A> ~ <A> ; <S> * 2 ; <S>|trim ; <S>|trim(<S>) ; <A>|string ; <S>|upper
        <S>|lower ; <S>|title
        <S>|capitalize ; <S>|safe ; <S>|e ; <A>|forceescape ; <A>|tojson ; <A>|tojson(indent=2, sort_keys=<B>)
        <A>|tojson(ensure_ascii=true, separators=(',', ':')) ; <A>|tojson(indent='\t') ; <L>|join(<S>) ; <L>|join
        rows|join('-', attribute='k') ; <S>|replace(<S>, <A>) ; <S>|replace(<S>, <S>, 1) ; <S>|indent ; <S>|center(9)
        <S>|indent(2, <B>, blank=<B>) ; <S>|truncate(9, <B>, leeway=0) ; <S>|wordwrap(4)
        <S>|reverse ; <S>|first ; <S>|last
        <S>.strip() ; <S>.lstrip(<S>) ; <S>.rstrip('\n ') ; <S>.replace(<S>, <S>) ; <S>.join(<L>)
        <S>.title() ; <S>.zfill(4)
        <S>.removeprefix(<S>) ; <S>.removesuffix(<S>) ; <S>.swapcase() ; <S>[<I>]
        (x or <S>)[<I>:] ; (x or <S>)[:<I>]
        (x or <S>)[<I>:<I>:<I>] ; '%s-%5s %%' % (<A>, <A>) ; '%r'|format(<A>)
        '%03d %.2f'|format(<I>, <I>) ; '%(b)s' % <D>
        '<%s>' % <A> ; '{} {{{!r}}}'.format(<A>, <A>) ; '{0:>6}{k.b}{0}'.format(<S>, k=<D>) ; ('{}<'|safe).format(<S>)
        ('%s<'|safe) % <S> ; <A>|default(<S>) ; <A>|d(<S>, true) ; <S> if <B> else <S>
        <S> if <B> ; f(<A>) ; f(<A>, q=<A>)
        f(*<L>) ; f(**<D>) ; separator() ; colors.next() ; loop.cycle('a', 'b')""",
    "I": """
        <I> + <I> ; <I> - <I> ; <I> * <I> ; <I> // <I> ; <I> % <I> ; <I> / <I> ; <I> ** 2 ; -<I> ; +<I> ; <L>|length
        <S>|length ; <D>|count ; <S>|int ; <A>|int(5) ; <S>|float ; <I>|abs ; <I>|round
        <I>|round(1, 'floor') ; <L>|sum
        rows|sum(attribute='n') ; <S>.find(<S>) ; <S>.count(<S>) ; <L>.index(<A>) ; <L>.count(<A>) ; <S>|wordcount
        loop.index ; loop.index0 ; loop.revindex ; loop.revindex0 ; loop.length ; loop.depth""",
    "L": """
        [<A>, <A>] ; (<A>,) ; <L> + <L> ; <L> * 2 ; <L>|list ; <S>|list ; <D>|list
        (z or <L>)[<I>:] ; (z or <L>)[::-1]
        (z or <L>)[<I>:<I>:<I>] ; range(3) ; range(7, <I>, -2) ; <S>.split() ; <S>.split(<S>) ; <S>.split(none, <I>)
        <S>.rsplit(<S>, 1) ; <S>.rsplit(maxsplit=1) ; <S>.splitlines(<B>) ; <S>.partition(<S>) ; <S>.rpartition(<S>)
        <D>.items() ; <D>.keys() ; <D>.values() ; <D>|items|list ; <D>|dictsort
        <D>|dictsort(by='value', reverse=true)
        <L>|sort ; <L>|sort(true, <B>) ; rows|sort(attribute='n,k') ; <L>|unique|list
        <L>|reverse|list ; <L>|select|list
        <L>|reject('string')|list ; <L>|select('gt', <I>)|list ; <L>|selectattr('role', 'equalto', 'user')|list
        <L>|rejectattr('z')|list ; <L>|selectattr('k', 'in', <L>) ; <L>|map('upper')|list
        <L>|map('replace', 'a', 'b')
        <L>|map(attribute='z.y', default=<A>)|list ; <L>|batch(2)|list ; <L>|batch(3, 0)|list ; <L>|slice(2, <A>)|list
        rows|groupby('k') ; rows|groupby('n')|map(attribute='grouper')|list ; <L>|select ; varargs""",
    "D": "{<S>: <A>, <A>: <A>} ; dict(<D>, a=<A>) ; dict(<L>) ; dict.fromkeys(<L>, <A>) ; <D>.copy() ; kwargs",
    "B": """
        <A> == <A> ; <A> != <A> ; <S> < <S> ; <I> <= <I> < <I> ; <L> >= <L> ; <A> > <A> ; <S> in <S> ; <A> in <L>
        <A> not in <D> ; not <A> ; <A> and <A> ; <A> or <A> or <A> ; <A> is defined ; <A> is none ; <A> is string
        <A> is mapping ; <A> is iterable ; <A> is sequence ; <A> is number ; <A> is integer
        <A> is float ; <A> is boolean
        <A> is true ; <A> is false ; <A> is callable ; <A> is escaped ; <I> is odd
        <I> is divisibleby(<I>) ; <A> is lower
        <A> is sameas(none) ; <S>.startswith(<S>) ; <S>.endswith((<S>, <S>))
        <S>.startswith(<S>, <I>, <I>) ; <S>.isspace()
        loop.first ; loop.last ; loop.changed(<A>)""",
    "A": """
        <L>[<I>] ; <L>|first ; <L>|last ; <L>|min ; <L>|max(attribute='n') ; <D>[<A>] ; <D>.a ; <D>.pop ; <D>['items']
        <D>.get(<A>) ; <D>.get(<S>, <A>) ; <A>.role ; <A>['content'] ; <A>.__class__ ; <D>|attr('b') ; loop.previtem
        loop.nextitem ; ns ; p ; q ; caller(<A>)""",
}
# <T> is a block of statements, and <V> a variable.
STATEMENTS = """
    {{ <A> }} ; {{ <A> }} ; {{- <S> }} ; {{ <L> }} ; text ; {% set <V> = <A> %}
    {% set x = <S> %} ; {% set <V>, <V> = <L> %}
    {% set ns.s = ns.s + <S> %} ; {% set ns.l = ns.l + [<A>] %} ; {% set ns.i = <I> %} ; {{ <V> }} ; {{ <V> }}
    {% if <B> %}<T>{% endif %} ; {% if <A> %}<T>{% elif <B> %}<T>{% else %}<T>{% endif %}
    {% for <V> in <L> %}<T>{% endfor %} ; {% for <V> in <L> if <B> %}<T>{{ loop.last }}{% else %}<T>{% endfor %}
    {% for <V>, <V> in <D>.items() if <B> %}<T>{{ loop.nextitem }}{% endfor %} ; {% for <V> in <S> %}<T>{% endfor %}
    {% for <V> in <L> %}<T>{% if <B> %}{% break %}{% elif <B> %}{% continue %}{% endif %}<T>{% else %}-{% endfor %}
    {% for z in <L> recursive %}<T>{% if z is mapping %}{{ loop(z.values()) }}{% endif %}{% endfor %}
    {% set <V> %}<T>{% endset %} ; {% set <V> | trim | upper %}<T>{% endset %} ; {% filter upper %}<T>{% endfilter %}
    {% with <V> = <A> %}<T>{% endwith %} ; {% macro f(p, q=<A>) %}<T>{% endmacro %}
    {% generation %}text{{ <V> }}{% endgeneration %}
    {% call(<V>) f(<A>) %}<T>{% endcall %}"""
PRELUDE = (
    "{% set ns = namespace(s='', i=0, l=[]) %}{% set separator = joiner() %}{% set colors = cycler('r', 'g') %}"
    "{% macro f(p, q=p) %}({{ p }}{{ q }}{{ x }}{{ varargs }}{{ kwargs }}{{ caller(1) if caller }}){% endmacro %}"
)


def split_alternatives(text):
    return [alternative.strip() for alternative in re.split(r" ; |\n", text) if alternative.strip()]


def generate_expression(rng, kind, depth):
    if rng.random() < 0.04 or (kind == "A" and (depth <= 0 or rng.random() < 0.8)):
        kind = rng.choice("SSILLDB")
    if depth <= 0 or (kind != "A" and rng.random() < 0.3):
        return f"({rng.choice(LEAVES[kind].split('|'))})"
    return f"({expand_production(rng, rng.choice(split_alternatives(PRODUCTIONS[kind])), depth - 1)})"


def generate_block(rng, depth):
    statements = [statement for statement in split_alternatives(STATEMENTS) if depth > 0 or "<T>" not in statement]
    return "".join(expand_production(rng, rng.choice(statements), depth) for _ in range(rng.randint(1, 2)))


def expand_production(rng, production, depth):
    def expand_symbol(match):
        if match[1] == "V":
            return rng.choice("xyzp")
        return (
            generate_block(rng, depth - 1)
            if match[1] == "T"
            else generate_expression(rng, match[1], rng.randint(0, depth))
        )

    return re.sub("<([SILDBATV])>", expand_symbol, production)


def generate_template(rng):
    body = (
        f"{{{{ {generate_expression(rng, 'A', 3)} }}}}"
        if rng.random() < 0.5
        else generate_block(rng, 2) + generate_block(rng, 1)
    )
    return PRELUDE + body + "{{ x }}{{ ns.s }}"


def compare_with_jinja(tokenizer, template):
    """Asserts that both render the same text or both raise. Returns whether there was text to compare."""
    variables = VARIABLES | {"x": "ex", "y": 4, "z": ["z", 0]}
    try:
        actual, error = tokenizer.derive(chat_template=template).render_chat(MESSAGES, **variables), None
    except (ValueError, TypeError) as raised:
        actual, error = None, raised
        if re.search("exceeds? the|not supported", str(error)):
            return False
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = load_chat_reference().apply_chat_template(
                MESSAGES, chat_template=template, tokenize=False, **variables
            )
    except Exception as raised:
        expected, error = None, error or raised
    # jinja2 prints the address of a generator or a method, which no other implementation can reproduce.
    if re.search("(?i)(generator|method|function)(>|&gt)", actual or "") or re.search("(?i) at 0x", expected or ""):
        return False
    assert actual == expected, f"{template.removeprefix(PRELUDE)}\n{actual!r}\n{expected!r}\n{error!r}"
    return actual is not None
