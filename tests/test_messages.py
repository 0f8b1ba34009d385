"""Rendering a message for Python and for the command."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from leastwise.messages import Message, format_option, use_interface

USER_TEXTS = ["{name}", "{0.__class__}", "{", "}}", "[[max_iter]]", "[[a|b]]", "]] [[", "a|b", "\\1"]


def render_both(message):
    """Return the text for Python and the text for the command."""
    with use_interface("command"):
        command_text = str(message)
    return str(message), command_text


@pytest.mark.parametrize(
    ("template", "python_text", "command_text"),
    [
        ("[[max_iter]]", "max_iter=", "--max-iter"),
        ("[[missing=impute]]", 'missing="impute"', "--missing impute"),
        ("[[tol=0]]", "tol=0", "--tol 0"),
        ("[[alpha={rate:g}]]", "alpha=0.1", "--alpha 0.1"),
        ("[[na={cell!r}]]", "na='n/a'", "--na 'n/a'"),
        ("[[positive=True]]", "positive=True", "--positive"),
        ("[[moments=False]]", "moments=False", "--no-moments"),
        ("[[table()|--json]]", "table()", "--json"),
        ("[[rate={rate}|]]", "rate=0.1", ""),
        ("{name:option}", "target_scale=", "--target-scale"),
        ("Use [[ridge]] or [[se=hc1]].", 'Use ridge= or se="hc1".', "Use --ridge or --se hc1."),
    ],
)
def test_markup_renders_for_each_interface(template, python_text, command_text):
    message = Message("code", template, rate=0.1, cell="n/a", name="target_scale")
    assert render_both(message) == (python_text, command_text)


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ("{value:list}", [], ""),
        ("{value:list}", ["a"], "a"),
        ("{value:list}", ["a", 2, "c"], "a, 2 and c"),
        ("{value:list}", list("abcdefgh"), "a, b, c, d, e, f, g and h"),
        ("{value:list}", list("abcdefghi"), "a, b, c, d, e, f, g, h and 1 more"),
        ("{value:list 2}", list("abcde"), "a, b and 3 more"),
        ("{value:count row}", 0, "0 rows"),
        ("{value:count row}", 1, "1 row"),
        ("{value:count usable row}", 1200, "1,200 usable rows"),
        ("{value:.2f} {value!r} g[a]", 0.125, "0.12 0.125 g[a]"),
    ],
)
def test_format_specification_is_same_in_both_interfaces(template, value, expected):
    assert render_both(Message("code", template, value=value)) == (expected, expected)


def test_nested_message_renders_for_outer_interface():
    advice = Message("advice", "[[se=hc1]]")
    message = Message("code", "{advice}; {choices:list}", advice=advice, choices=[advice, "x"])
    assert render_both(message) == ('se="hc1"; se="hc1" and x', "--se hc1; --se hc1 and x")


@pytest.mark.parametrize("text", USER_TEXTS)
def test_value_with_braces_or_brackets_stays_text(text):
    inner = Message("inner", "{name}", name=text)
    message = Message("code", "{name} {names:list} {inner} [[na={name}]]", name=text, names=[text], inner=inner)
    assert render_both(message) == (f"{text} {text} {text} na={text}", f"{text} {text} {text} --na {text}")


@pytest.mark.parametrize("template", ["{name.upper}", "{name[0]}"])
def test_template_attribute_or_item_access_raises(template):
    with pytest.raises(KeyError):
        str(Message("code", template, name="x"))


def test_template_width_above_99_raises():
    assert len(str(Message("code", "{name:99}", name="x"))) == 99
    with pytest.raises(ValueError, match="width above 99"):
        str(Message("code", "{name:100}", name="x"))


def test_use_interface_restores_previous_interface_after_error():
    with use_interface("command"):
        with pytest.raises(ZeroDivisionError), use_interface("python"):
            _ = 1 / 0
        assert format_option("by") == "--by"
    assert format_option("by") == "by="


def test_use_interface_does_not_affect_running_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # starts the thread
        with use_interface("command"):
            assert pool.submit(format_option, "by").result() == "by="


def test_message_equality_ignores_template():
    message = Message("code", "{count}", count=1)
    assert {message, Message("code", "Reworded {count}", count=1)} == {message}
    assert message != Message("code", "{count}", count=2)
    assert message != Message("other_code", "{count}", count=1)
    assert message != "1"


def test_message_pickles_with_template():
    message = Message("code", "{code} {inner}", code="x", inner=Message("inner", "[[ridge]]"))
    restored = pickle.loads(pickle.dumps(message))
    assert restored == message
    assert render_both(restored) == ("x ridge=", "x --ridge")
