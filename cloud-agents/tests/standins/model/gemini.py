"""`generateContent`, as the Gemini API and Vertex AI speak it."""

import base64
import hashlib
import json

from standins.model.replies import Invalid, ModelRequest, result_text, tokens

FIELDS = {
    "contents",
    "systemInstruction",
    "tools",
    "toolConfig",
    "generationConfig",
    "safetySettings",
    "cachedContent",
}
STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def read(request, model, location):
    body = request.json
    check_types(body, vertex=location is not None)
    contents, config = body["contents"], body.get("generationConfig", {})
    tools = [
        each["name"] for tool in body.get("tools", []) for each in tool["functionDeclarations"]
    ]
    check_pairs(contents)
    if model.startswith("gemini-3"):
        check_signatures(contents, model)
    elif tools and config.get("responseMimeType") == "application/json":
        raise Invalid(
            "Function calling with a response mime type: 'application/json' is unsupported"
        )
    return ModelRequest(
        json=body,
        size=len(request.body),
        model=model,
        location=location,
        instruction="\n".join(each(body.get("systemInstruction", {"parts": []}), "text")),
        messages=[message for content in contents for message in messages(content)],
        tools=tools,
        schema=config.get("responseJsonSchema") or config.get("responseSchema"),
    )


def each(content, kind):
    return [part[kind] for part in content["parts"] if kind in part]


def messages(content):
    texts = each(content, "text")
    if content["role"] == "model":
        yield "model", "\n".join([*texts, *map(json.dumps, each(content, "functionCall"))])
        return
    for result in each(content, "functionResponse"):
        yield "tool", result_text(result["response"])
    if texts:
        yield "user", "\n".join(texts)


def check_types(body, vertex):
    from google.genai import types

    if unknown := set(body) - FIELDS - ({"labels"} if vertex else set()):
        raise Invalid(f"Invalid JSON payload received. Unknown name {unknown}: Cannot find field.")
    if not body.get("contents") or not all(content.get("parts") for content in body["contents"]):
        raise Invalid("contents.parts must not be empty.")
    try:
        for content in body["contents"]:
            types.Content.model_validate_json(json.dumps(content))
        for tool in body.get("tools", []):
            types.Tool.model_validate(tool)
        types.GenerationConfig.model_validate(body.get("generationConfig", {}))
    except ValueError as error:
        raise Invalid(f"Invalid JSON payload received. {error}") from error


def check_pairs(contents):
    called = []
    for content in [*contents, {"parts": []}]:
        if [result["name"] for result in each(content, "functionResponse")] != called:
            raise Invalid(
                "Please ensure that the number of function response parts is equal to the number"
                " of function call parts of the function call turn."
            )
        called = [call["name"] for call in each(content, "functionCall")]


def check_signatures(contents, model):
    """Gemini 3 wants its signature back on the first call of each step of the current turn."""
    for content in reversed(contents):
        if content["role"] == "user" and each(content, "text"):
            return
        first = next((part for part in content["parts"] if "functionCall" in part), None)
        if first and base64.urlsafe_b64decode(first.get("thoughtSignature", "")) not in (
            signature(model, first["functionCall"]),
            base64.urlsafe_b64decode("skip_thought_signature_validator"),  # these words on the wire
        ):
            raise Invalid("Function call is missing a thought_signature in functionCall parts.")


def signature(model, call):
    signed = json.dumps([model, call["name"], call.get("args", {})], sort_keys=True)
    return hashlib.sha256(signed.encode()).digest()[:12]


def write(request, reply):
    parts = [{"functionCall": {"name": name, "args": args}} for name, args in reply.calls]
    if parts:
        signed = signature(request.model, parts[0]["functionCall"])
        parts[0]["thoughtSignature"] = base64.b64encode(signed).decode()
    if reply.text:
        parts.insert(0, {"text": reply.text})
    if reply.thought:
        parts.insert(0, {"text": reply.thought, "thought": True})
    content = {"role": "model", "parts": parts} if parts else {"role": "model"}
    read_tokens, written = tokens(request, reply)
    return {
        "candidates": [{"content": content, "finishReason": reply.reason, "index": 0}],
        "usageMetadata": reply.usage
        or {
            "promptTokenCount": read_tokens,
            "candidatesTokenCount": written,
            "totalTokenCount": read_tokens + written,
        },
        "modelVersion": request.model,
    }


def error(status, message):
    return {
        "error": {"code": status, "message": message, "status": STATUSES.get(status, "UNKNOWN")}
    }
