"""How a Comparison reads."""

import pickle
from xml.etree import ElementTree

import pytest
from builders import needs, normal, refusal

import interop

pytestmark = needs("torch")
X = normal(3, 4)


def sequence(f, names):
    model = f.nn.Sequential()
    for name in names:
        model.add_module(name, f.linear(4, 4))
    return model


def test_the_table_has_each_pair_with_its_errors_and_marks_the_first(ours):
    source, target = sequence(ours, "abc"), sequence(ours, "rst")
    assert interop.transfer(source, target, X)
    target.s.bias.data += 0.25
    comparison = interop.compare(source, target, X)
    assert (bool(comparison), comparison.ok, comparison.first) == (False, False, "b")
    header, first, second, third = map(str.split, str(comparison).splitlines()[:4])
    assert header == ["source", "target", "kind", "absolute", "error", "relative", "error"]
    assert first == ["a", "r", "linear", "0.0e+00", "0.0e+00"]
    assert second[:5] == ["differs", "b", "s", "linear", "2.5e-01"]
    assert 0 < float(second[5]) < 1
    assert third[:2] == ["c", "t"]


@pytest.mark.parametrize("name", ["<script>alert(1)</script>", 'a&b"<i>', "$x$"])
def test_a_name_stays_text_in_a_notebook(ours, name):
    page = ElementTree.fromstring(
        interop.compare(sequence(ours, [name]), sequence(ours, "a"), X)._repr_html_()
    )
    assert name in [cell.text for cell in page.iter("td")]
    assert {node.tag for node in page.iter()} == {"div", "table", "thead", "tbody", "tr", "th", "td", "p"}


def test_a_name_stays_text_in_a_terminal(ours):
    source, target = sequence(ours, ["\x1b[2Ja\nb"]), ours.chain(X, ours.linear(4, 4), abs)
    for text in (
        str(interop.compare(source, target, X)),
        str(refusal(ours, source, ours.linear(4, 3), X, "a")),
    ):
        assert "\\x1b[2Ja\\nb" in text
        assert "\x1b" not in text


def test_an_error_crosses_processes_with_its_table(ours):
    error = refusal(ours, sequence(ours, "a"), ours.chain(X, ours.linear(4, 4), abs), X, "differs")
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), str(copy.comparison)) == (str(error), str(error.comparison))
