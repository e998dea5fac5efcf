import importlib.util
import json
import marshal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloud_agents.agents.reviewer.digests import binary_digest, has_digest, is_program, text_digest

HOST = "https://registry.invalid"
TARBALL = f"{HOST}/pad/-/pad-1.10.0.tgz"
WHEEL = f"{HOST}/packages/ab/cd/{'e' * 60}/pad-1.10.0-py3-none-any.whl"
ENTRY = {"version": "1.10.0", "resolved": TARBALL, "integrity": "sha512-HASH"}
NAMED = {"name": "pad", "version": "1.10.0"}
LOCK_FILES = {
    "package-lock.json": json.dumps({"packages": {"node_modules/pad": ENTRY}}),
    "npm-shrinkwrap.json": json.dumps({"dependencies": {"a": {"dependencies": {"pad": ENTRY}}}}),
    "yarn.lock": f'pad@^1, pad@~1.10:\n  version "1.10.0"\n  resolved "{TARBALL}"\n'
    "  integrity sha512-HASH\n",
    "berry/yarn.lock": '__metadata:\n  version: 8\n"pad@npm:^1":\n  version: 1.10.0\n'
    '  resolution: "pad@npm:1.10.0"\n  checksum: HASH\n',
    "pnpm-lock.yaml": "packages:\n  pad@1.10.0:\n    resolution: {integrity: sha512-HASH}\n",
    "bun.lock": '{"packages": {"pad": ["pad@1.10.0", "", {}, "sha512-HASH"],},}',
    "deno.lock": '{"npm": {"pad@1.10.0": {"integrity": "HASH"}}}',
    "uv.lock": '[[package]]\nname = "pad"\nversion = "1.10.0"\n'
    f'wheels = [{{url = "{WHEEL}", hash = "HASH"}}]\n',
    "go.sum": f"pad 1.10.0 h1:HASH{'a' * 39}=\n".replace(" 1.", " v1."),
    "composer.lock": json.dumps({"packages": [NAMED | {"dist": {"shasum": "HASH"}}]}),
    "packages.lock.json": json.dumps(
        {"dependencies": {"net8.0": {"pad": {"resolved": "1.10.0", "contentHash": "HASH"}}}}
    ),
}
KEYS = st.sampled_from(["", "a b", "[]", "name", "version", "dependencies", "source", "data"])
VALUES = st.recursive(
    st.sampled_from([None, True, 2, "2", "", "a@1", "a\nb", "\ud800", TARBALL]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


def digest(path, content):
    return text_digest(
        path, (content if isinstance(content, str) else json.dumps(content)).encode()
    )


def npm(**changes):
    return digest("package-lock.json", {"packages": {"node_modules/pad": ENTRY | changes}})


def notebook(source, *outputs, **fields):
    cell = {"cell_type": "code", "source": source, "outputs": outputs} | fields
    return digest("a.ipynb", {"nbformat": 4, "cells": [cell]})


def test_each_lock_file_names_its_packages_and_hides_nothing():
    for path, text in LOCK_FILES.items():
        shown = digest(path, text)
        assert has_digest(path)
        assert "pad 1.10.0 " in shown.replace(" v1.", " 1."), path
        assert not any(long in shown for long in ("HASH", ".tgz", ".whl")), path
        assert digest(path, text.replace("HASH", "EDIT")) not in (shown, None), path
        assert digest(path, f"{text}\nimport os\n") is None, path


def test_another_host_another_package_and_an_install_script_are_plain_to_see():
    assert npm().startswith(f"pad 1.10.0 from {HOST} checksum=")
    assert "from https://other.invalid " in npm(resolved=TARBALL.replace("registry", "other"))
    assert "/bad/-/bad-1.10.0.tgz" in npm(resolved=TARBALL.replace("pad", "bad"))
    assert "/bad-1.10.0-py3" in digest("uv.lock", LOCK_FILES["uv.lock"].replace("/pad", "/bad"))
    assert "[install-script]" in npm(hasInstallScript=True)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("x.lock", "a = 1\n"),
        ("uv.lock", "a = 1\n"),
        ("package-lock.json", '{"packages": {"node_modules/a": {}, "node_modules/a": {}}}'),
        ("pnpm-lock.yaml", "a: &a [1]\npackages: {a@1: {b: [*a, *a]}}"),
        pytest.param("pnpm-lock.yaml", "[" * 100_000, id="deep"),
        pytest.param("uv.lock", LOCK_FILES["uv.lock"] + "a." * 100 + "a = 1", id="dotted"),
        ("a.ipynb", '{"cells": [], "script": "run()"}'),
    ],
)
def test_doubtful_content_has_no_digest(path, text):
    assert digest(path, text) is None


@settings(max_examples=60)
@given(VALUES, VALUES)
def test_different_values_never_have_the_same_digest(one, other):
    places = (
        lambda value: npm(extra=value),
        lambda value: digest("composer.lock", {"packages": [NAMED, value]}),
        lambda value: digest("composer.lock", {"packages": [NAMED], "extra": value}),
        lambda value: digest("pnpm-lock.yaml", {"packages": {"a@1": value, "b@1": {}}}),
        lambda value: notebook("", {"output_type": "display_data", "data": {"a/json": value}}),
    )
    for place in places:
        assert one == other or place(one) is None or place(one) != place(other)


def test_a_notebook_shows_its_source_and_scripts_but_no_image_or_count():
    data = {"image/png": "QUJD" * 9000, "text/html": f'<script src="{HOST}/a.js"></script>'}
    outputs = (
        {"output_type": "display_data", "data": data},
        {
            "output_type": "stream",
            "text": ["loss 1\n"] * 900,
        },
    )
    shown = notebook(["a = 1\n", "plot(a)"], *outputs, execution_count=1)
    assert "# %% [code]\na = 1\nplot(a)\n#> output image/png: 36,000 characters" in shown
    assert f"script {HOST}/a.js" in shown
    assert len(shown) < 600
    assert shown == notebook("a = 1\nplot(a)", *outputs, execution_count=2, id="b")


def test_code_cannot_pass_for_a_markdown_cell():
    assert "\n# %% [markdown]" not in notebook("a = 1\n# %% [markdown]\nrun()")


def test_a_binary_is_known_by_its_bytes():
    bytecode = importlib.util.MAGIC_NUMBER + bytes(12) + marshal.dumps(compile("1", "", "eval"))
    assert all(map(is_program, [b"\x7fELF\x02", b"MZ\x90\x00", b"\x00asm\x01", bytecode]))
    assert not any(map(is_program, [b"", b"MZ is a country code", b"a\r\r\nb"]))
    assert binary_digest(b"\x89PNG\r\n\x1a\n" + bytes(992)).startswith("PNG image, 1,000 bytes, ")
