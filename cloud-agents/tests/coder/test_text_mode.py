"""`MODEL_TOOLS=false`: what code shows the model, and what it makes of the reply."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloud_agents.agents.coder.text_mode.likely_code import likely_code
from cloud_agents.agents.coder.text_mode.replies import read_edits
from cloud_agents.llm.model import ToolError
from coder.shop import BRANCH, BUGGY, CLEAN, FILES, NEW_TEST, QUICK_RUNNER, Shop, outcome
from standins.model import say

FIXED = BUGGY.replace("+", "*")
MODULE = f'"""Prices."""\n\nRATE = 1\n\n\n@cached\n{BUGGY}\n\ndef tax():\n    return RATE\n'
CORRECTED = MODULE.replace("+", "*")
RED = FILES | QUICK_RUNNER | {"tests/test_total.py": NEW_TEST, "mail.py": "def send():\n    pass\n"}


def fenced(code, language="python"):
    return f"```{language}\n{code}```\n"


@pytest.mark.slow
async def test_a_wrong_answer_is_tried_again_and_verified(github, model):
    shop = Shop(github, RED | {"shop.py": BUGGY.replace("\n", "\r\n")})
    model.script(say(fenced(BUGGY.replace("+", "**"))), say("Hm."), say(fenced(FIXED)))

    task = await shop.fix(model_tools=False)

    assert outcome(task) == CLEAN
    assert shop.repo.read(BRANCH, "shop.py") == FIXED.replace("\n", "\r\n")
    first = model.requests[0]
    assert (first.tools, "def send" in first.text) == ([], False)
    assert BUGGY in first.prompt
    assert "test_three" in first.prompt
    assert len(first.text) < 500


async def test_a_model_that_only_repeats_the_code_fails_the_task(github, model):
    model.respond(lambda request: say(fenced(BUGGY)))

    task = await Shop(github, RED).fix(model_tools=False)

    assert task.error.startswith("the model made no change")
    assert len(model.requests) == 3


@pytest.mark.parametrize(
    "reply",
    [
        FIXED,
        f"Here it is:\n{fenced(FIXED)}It multiplies.",
        f"```python\n{FIXED}",
        fenced(FIXED).replace("\n", "\r\n"),
        fenced(f"from shop import total\n{FIXED}\n# Example\nx = total(5, 3)\nprint(x)\n"),
        f"Wrong:\n{fenced(BUGGY)}Right:\n{fenced(FIXED)}Not:\n{fenced(BUGGY)}",
        fenced(CORRECTED),
        f"**shop.py**\n{fenced(CORRECTED)}",
        fenced(f"# shop.py\n{FIXED}"),
        f"`shop.total`:\n{fenced(FIXED)}",
        f"fixed.py\n{fenced(FIXED)}",
        f"<think>\nIt adds.\n</think>\n{fenced(FIXED)}",
        "<<<<<<< SEARCH\nreturn price + count\n=======\nreturn price * count\n>>>>>>> REPLACE",
        "shop.py\n```\n<<<<<<< SEARCH\nprice + count\n=======\nprice * count\n>>>>>>> REPLACE\n```",
    ],
)
def test_every_way_of_writing_a_fix_gives_the_same_file(reply):
    assert read_edits(reply, {"shop.py": MODULE}, ["shop.py"]) == {"shop.py": CORRECTED}


def test_the_same_code_spaced_otherwise_is_no_edit_but_a_change_of_depth_is():
    text = "def f(xs):\n    for x in xs[0 : 2]:\n        print(x)\n        return x\n"
    respaced, outdented = text.replace("0 : 2", "0:2"), text.replace("    return", "return")

    assert read_edits(fenced(respaced), {"a.py": text}, ["a.py"]) == {}
    assert read_edits(fenced(outdented), {"a.py": text}, ["a.py"]) == {"a.py": outdented}


def test_a_function_brings_the_imports_and_functions_that_it_needs():
    code = "import math, os\ndef times(*n):\n    return math.prod(n)\n"
    code += "def total(price, count):\n    return times(price, count)\n"

    text = read_edits(fenced(code), {"shop.py": MODULE}, ["shop.py"])["shop.py"]

    scope = {"cached": lambda function: function}
    exec(text, scope)
    assert (scope["total"](5, 3), scope["tax"](), scope["__doc__"]) == (15, 1, "Prices.")


def test_what_only_a_signature_a_decorator_or_the_last_line_needs_comes_too():
    code = "import functools\nfrom typing import Any\n"
    code += "class Free(Exception):\n    pass\n"
    code += "@functools.cache\ndef times(a: Any, b):\n    return a * b\n"
    code += "def total(price, count):\n    return times(price, count) or Free\n"

    scope = {}
    exec(read_edits(fenced(code), {"shop.py": BUGGY}, ["shop.py"])["shop.py"], scope)

    assert (scope["total"](5, 3), scope["total"](0, 3)) == (15, scope["Free"])
    assert scope["times"].cache_info().misses == 2


CART = "from a import b\n\nlimit = 1\n\n\nclass Cart:\n    size = 2  # items\n\n"
CART += '    def text(self):\n        return """3\nat the margin"""\n'


@pytest.mark.parametrize("label", ["", "cart.py\n"])
@pytest.mark.parametrize(
    "edit",
    [("from a", "from c"), ("1", "9"), ("2", "9"), ("3", "9"), ("    def", "    @b\n    def")],
)
def test_any_edit_in_a_whole_python_file_counts(label, edit):
    edited = CART.replace(*edit)
    assert read_edits(label + fenced(edited), {"cart.py": CART}, ["cart.py"]) == {"cart.py": edited}


@pytest.mark.parametrize("start", ["class Cart", "    def text"])
def test_a_part_of_a_file_changes_only_its_functions(start):
    edited = CART.replace("3", "9")
    reply = fenced(edited[edited.index(start) :].replace("  # items", ""))
    assert read_edits(reply, {"cart.py": CART}, ["cart.py"]) == {"cart.py": edited}


def test_a_method_of_another_class_replaces_nothing():
    reply = fenced("class Example:\n    def text(self):\n        return 0\n")
    assert read_edits(reply, {"cart.py": CART}, ["cart.py"]) == {}


def test_a_method_goes_to_its_own_class_at_its_own_depth():
    text = (
        "class A:\n    def n(self):\n        return 1\nclass B:\n    def n(self):\n        x = 2\n"
    )
    reply = fenced("def n(self):\n    x = 2\n    return x\n")

    assert read_edits(reply, {"a.py": text}, ["a.py"]) == {"a.py": text + "        return x\n"}


def test_a_javascript_function_is_replaced_and_a_named_file_is_made():
    text = "'use strict';\nfunction total(a, b) {\n  return a + b;\n}\nmodule.exports = total;\n"
    reply = fenced("function total(a, b) {\n  return a * b;\n}\n", "js")
    reply += "test/total.js\n" + fenced("check();\n", "js")

    assert read_edits(reply, {"a.js": text}, ["a.js"]) == {
        "a.js": text.replace("+", "*"),
        "test/total.js": "check();\n",
    }


FRAGMENTS = ["```", "python", "shop.py", "\n", "    ", FIXED, "<<<<<<< SEARCH\n", "=======\n"]


@given(
    st.lists(st.sampled_from([*FRAGMENTS, ">>>>>>> REPLACE\n", "RATE = 2"]) | st.text(max_size=3))
)
def test_no_reply_loses_a_function_that_it_does_not_name(pieces):
    try:
        edited = read_edits("".join(pieces), {"shop.py": MODULE}, ["shop.py"])
    except ToolError:
        return
    assert "def tax():" in edited.get("shop.py", MODULE)


def test_only_the_likely_function_of_a_large_file_is_shown():
    filler = "".join(f"def other_{n}(value):\n    return value\n\n" for n in range(200))
    sources = {"big.py": filler + BUGGY, "mail.py": "def send(value):\n    return value\n"}

    assert likely_code(sources, "total(5, 3) gives the wrong value", 4000) == {
        "big.py": BUGGY.strip()
    }
