"""Describes inputs and outputs field by field, and finds the changes that break a caller.

A surface is nested JSON. Under a key `input` or `output` are fields by dotted path, where `[]` is
a list's items. Elsewhere a dict or a list may gain entries, and any other value must stay.
"""

LOWER_LIMITS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
UPPER_LIMITS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
JSON_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    type(None): "null",
}


def schema_fields(schema):
    """The fields of a JSON Schema, without its titles, descriptions and class names."""
    fields = {}

    def add(path, node, required=False):
        choices = _alternatives(node, schema)
        field = fields[path] = {"types": sorted({c.get("type", "any").lower() for c in choices})}
        if required:
            field["required"] = True
        if "default" in node:
            field["default"] = node["default"]
        for choice in choices:
            field |= {
                k: choice[k] for k in (*LOWER_LIMITS, *UPPER_LIMITS, "pattern") if k in choice
            }
            if values := [choice["const"]] if "const" in choice else choice.get("enum"):
                field["values"] = sorted([*field.get("values", []), *values], key=str)
            if "items" in choice:
                add(f"{path}.[]", choice["items"])
            add_properties(f"{path}.", choice)

    def add_properties(prefix, node):
        for name, child in node.get("properties", {}).items():
            add(prefix + name, child, name in node.get("required", ()))

    for root in _alternatives(schema, schema):
        add_properties("", root)
    return fields


def _alternatives(node, schema):
    if "$ref" in node:
        return _alternatives(schema["$defs"][node["$ref"].rpartition("/")[2]], schema)
    choices = node.get("anyOf", [])
    return [each for choice in choices for each in _alternatives(choice, schema)] or [node]


def value_fields(value):
    """The keys that a JSON value has, each with its type, for output that has no schema."""
    seen = {}

    def add(path, node):
        if path:
            seen.setdefault(".".join(path), set()).add(JSON_TYPES[type(node)])
        if isinstance(node, dict):
            for name, child in node.items():
                add([*path, name], child)
        elif isinstance(node, list):
            for child in node:
                add([*path, "[]"], child)

    add([], value)
    return {path: "|".join(sorted(types)) for path, types in seen.items()}


def breaks(old, new, where=""):
    """One line for each thing of `old` that `new` has lost or changed."""
    if isinstance(old, list) and isinstance(new, list):
        return [f"{where}: {item!r} is gone" for item in old if item not in new]
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [f"{where}: was {old!r}, is {new!r}"]
    found = []
    for key, value in old.items():
        place = f"{where} > {key}" if where else key
        if key not in new:
            found.append(f"{place} is gone")
        elif key in ("input", "output"):
            found += [f"{place} > {line}" for line in _field_breaks(value, new[key], key)]
        else:
            found += breaks(value, new[key], place)
    return found


def _field_breaks(old, new, direction):
    is_compatible = _accepts_as_much if direction == "input" else _returns_the_same
    for path, was in old.items():
        if path not in new:
            yield f"{path} is gone"
            continue
        for key in sorted(was.keys() | new[path].keys()):
            before, after = was.get(key), new[path].get(key)
            if key == "minimum" and after is not None and after == was.get("exclusiveMinimum"):
                continue  # the limit itself is allowed now too
            if before != after and not is_compatible(key, before, after):
                yield f"{path}: {key} was {before!r}, is {after!r}"
    if direction == "input":
        for path in sorted(new.keys() - old.keys()):
            parent = path.rpartition(".")[0]
            if new[path].get("required") and (not parent or parent in old):
                yield f"{path} is new and required"


def _accepts_as_much(key, before, after):
    if key in ("types", "values"):
        return after is None or (before is not None and set(before) <= set(after))
    if key in LOWER_LIMITS:
        return after is None or (before is not None and after < before)
    if key in UPPER_LIMITS:
        return after is None or (before is not None and after > before)
    if key in ("required", "pattern"):
        return after is None
    return key in ("env", "repeatable") and before is None


def _returns_the_same(key, before, after):
    # Defaults and limits say nothing to a reader, and a field may become one that is always there.
    return key not in ("types", "values", "required") or (key != "types" and before is None)
