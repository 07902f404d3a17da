"""A chat template that would not end is stopped by counting, so these tests need no clock."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline import SettingsError
from pipeline.common.errors import BadRecord
from pipeline.objectives.chat.sandbox import SandboxedTemplate

NESTED = "{% for a in range(99999) %}{% for b in range(99999) %}BODY{% endfor %}{% endfor %}"
GROWING = "{% set ns = namespace(s=START) %}{% for a in range(999) %}{% set ns.s = NEXT %}{% endfor %}{{ ns.s }}"
STEPS = "limit of 1,000,... steps"
SIZE = "more than 1.0 MB"


def growing(start, following):
    return GROWING.replace("START", start).replace("NEXT", following)


def render(source, turns=1):
    return SandboxedTemplate(source, max_bytes=1_000_000).render({"messages": [{"content": "Hi"}] * turns})


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        (NESTED.replace("BODY", ""), STEPS),
        (NESTED.replace("BODY", "x" * 5000), STEPS),
        ("{% set s %}" + NESTED.replace("BODY", "{{ 'x' * 99999 }}") + "{% endset %}", STEPS),
        ("{% for a in [1] recursive %}{{ loop(range(99999)) if loop.depth < 4 }}{% endfor %}", STEPS),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion limit"),
        ("{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(60) }}", STEPS),
        ("{% for a in range(99999) %}a line of some length{% endfor %}", SIZE),
        (growing("'x'", "ns.s + ns.s"), SIZE),
        (growing("'x'", "ns.s ~ ns.s"), SIZE),
        (growing("'xx'", "ns.s.replace('x', ns.s)"), SIZE),
        (growing("'xx'", "ns.s | replace('x', ns.s)"), SIZE),
        (growing("'xxx'", "ns.s | join(ns.s)"), SIZE),
        (growing("'x'", "'%s%s' % (ns.s, ns.s)"), SIZE),
        (growing("'x'", "'{0}{0}'.format(ns.s)"), SIZE),
        (growing("'\"'", "ns.s | tojson"), SIZE),
        (growing("['x']", "ns.s + ns.s"), SIZE),
        (growing("'x'", "[ns.s, ns.s]"), SIZE),
        (growing("3", "ns.s * ns.s"), "limit of 10,000 bits"),
        ("{{ 'x' * 10 ** 12 }}", SIZE),
        ("{{ 10 ** 12 * ['x'] }}", SIZE),
        ("{{ 'x' | center(10 ** 12) }}", SIZE),
        ("{{ 'x'.ljust(10 ** 12) }}", SIZE),
        ("{{ 9 ** (9 ** 12) }}", "limit of 10,000 bits"),
    ],
    ids=lambda value: value[-50:],
)
def test_a_template_without_end_is_refused_in_any_thread(source, limit):
    with ThreadPoolExecutor(1) as threads, pytest.raises((BadRecord, SettingsError), match=limit):
        threads.submit(render, source).result()


def test_a_long_conversation_may_take_more_steps():
    source = "{% for a in messages %}{% for b in messages %}{% endfor %}.{% endfor %}"
    assert render(source, turns=2000) == "." * 2000
