"""Reads the public surface of the installed code, by using it as a caller does."""

import json
import runpy
import signal
import subprocess
from pathlib import Path

import httpx
import typer
from pydantic import TypeAdapter

from cli.command import cloud_agents
from cloud_agents.cli import build_app
from cloud_agents.settings import Settings
from compatibility.compare import schema_fields, value_fields
from compatibility.shop import (
    REPO_NAME,
    audit_records,
    config_keys_in_effect,
    invoke,
    issue,
    make_shop,
    write_cases,
)
from servers import COMMAND, Revka, result_of, server_process, until
from standins.model import fail

AGENTS = ("coder", "reviewer")
SCHEMAS_EXTENSION = "urn:cloud-agents:skill-schemas:v1"
MODEL_TOOLS = {
    "coder": ("run_shell", "read_file", "write_file", "edit_file", "github_open_pr"),
    "reviewer": ("github_get_pr", "github_get_pr_diff", "retrieve_conventions"),
}


def commands():
    found = {}

    def add(name, command, parent):
        context = command.context_class(command, parent=parent, **command.context_settings)
        found[name] = {"input": dict(_parameters(command.get_params(context)))}
        if hasattr(command, "list_commands"):
            for child in command.list_commands(context):
                add(f"{name} {child}", command.get_command(context, child), context)

    add("cloud-agents", typer.main.get_command(build_app()), None)
    return found


def _parameters(parameters):
    position = 0
    for parameter in parameters:
        schema = TypeAdapter(parameter.type_descriptor.annotation).json_schema()
        [schema] = schema.get("$defs", {}).values() or [schema.get("items", schema)]
        default = parameter.default
        field = {
            "types": ["flag" if getattr(parameter, "is_flag", False) else schema["type"]],
            "required": parameter.required or None,
            "default": str(default) if isinstance(default, Path) else default,
            "values": sorted(schema.get("enum", ())) or None,
            "minimum": parameter.min,
            "maximum": parameter.max,
            "repeatable": parameter.multiple or parameter.nargs == -1 or None,
            "env": parameter.envvar,
        }
        field = {key: value for key, value in field.items() if value is not None}
        if parameter.param_type_name == "argument":
            position += 1
            yield f"argument {position}", field
        else:
            yield from ((flag, field) for flag in (*parameter.opts, *parameter.secondary_opts))


def settings():
    prefix = Settings.model_config["env_prefix"]
    fields = schema_fields(Settings.model_json_schema())
    return {"input": {(prefix + name).upper(): field for name, field in fields.items()}}


def local_commands(folder, model):
    """Every command that works without a server, on a local repository."""
    shop, uses = make_shop(folder), {}
    write_cases(shop)

    def use(name, *args):
        uses[name], output = _use(*args)
        return output

    fix = use("fix", "fix", shop, "--issue", issue("tax"))
    review = use("review, approved", "review", shop, "--head", fix["branch"], "--post")
    use("merge", "merge", shop, "--head", fix["branch"], "--close", 1)
    tip = use("run, not approved", "run", shop, "--issue", issue("tip"), "--rounds", 0)
    head = ("--head", tip["pull"]["branch"])
    use("review, needs changes", "review", shop, *head)
    use("merge, refused", "merge", shop, *head)
    use("revise", "revise", shop, *head)
    merged = use("run, merged", "run", shop, "--issue", issue("tip"), "--merge")
    model.script(fail(400), fail(400))
    use("fix, no result", "fix", shop, "--issue", issue("fee"))
    failed = use("run, no result", "run", shop, "--issue", issue("fee"))
    use("doctor", "doctor")
    (folder / "rules.md").write_text("1. Amounts are whole numbers.\n")
    use("conventions show", "conventions", "show", folder / "rules.md")
    for kind in ("fix", "review"):
        cases = folder / f"{kind}.jsonl"
        use(f"eval {kind}", "eval", kind, cases, "--out", folder / kind, "--only=tax")

    for name, args, env in (
        ("a wrong option", ["fix", "--no-such-option"], {}),
        ("a wrong setting", ["doctor"], {"PORT": "none"}),
        ("no CLOUD_AGENTS_ENV_FILE", ["doctor"], {"CLOUD_AGENTS_ENV_FILE": str(folder / "none")}),
    ):
        done = cloud_agents(*args, "--json", env=env)
        uses[name] = {"exit code": done.code, "keys": value_fields(json.loads(done.out or "{}"))}

    return {
        "uses": uses,
        "endings of run": {
            "refused": tip["ending"],
            "merged": merged["ending"],
            "no result": failed["ending"],
        },
        ".cloud-agents.toml": config_keys_in_effect(fix, review),
        "model tools": _model_tools(model.requests),
        "root_agent": {
            agent: runpy.run_path(Path(__file__).parents[2] / agent / "agent.py")["root_agent"].name
            for agent in AGENTS
        },
    }


def _model_tools(requests):
    found = {agent: {} for agent in AGENTS}
    for request in requests:
        agent = "coder" if "github_open_pr" in request.tools else "reviewer"
        for tool in request.json.get("tools", []):
            for each in tool["functionDeclarations"]:
                if each["name"] in MODEL_TOOLS[agent]:
                    schema = next((each[key] for key in each if key.startswith("parameters")), {})
                    found[agent][each["name"]] = {"input": schema_fields(schema)}
    return found


def _use(*args):
    done = invoke(*args, "--json")
    assert done.stdout, done.output
    output = json.loads(done.stdout)
    return {"exit code": done.exit_code, "keys": _keys(output)}, output


def _keys(value):
    """Without the inside of a card's extensions, whose schemas hold descriptions."""
    fields = value_fields(value)
    return {path: kind for path, kind in fields.items() if "extensions.[].params." not in path}


def reviewer_server(folder, model):
    """Only what is the Reviewer's own: both agents have the same routes."""
    env, request = _pull_request(folder)
    with server_process("reviewer", env) as running:
        card = httpx.get(f"{running.url}/agent-card.json", timeout=60, verify=False).json()
        return {"card": _card(card), "finished task": _task(Revka(running.url).run(request))}


def coder_server(folder, model):
    """The card, routes, JSON-RPC methods, client commands and audit records."""
    env, request = _pull_request(folder)
    request["action"], skill, database = "merge", "coder-merge-pr", f"sqlite:///{folder}/tasks.db"
    env |= {"DATABASE_URL": database, "DATABASE_POLL_SECONDS": "0.05"}
    with (
        server_process("coder", env) as running,
        httpx.Client(base_url=running.url, timeout=60, verify=False) as http,
    ):
        revka = Revka(running.url)
        done = revka.wait(revka.send(request, id="done")["id"])
        failed = revka.run({"repo_name": REPO_NAME})
        needs_input, asking = _use("send", running.url, "Fix it.", "--wait")
        client_commands = {
            "discover": [],
            "send": [json.dumps(request), "--wait"],
            "task get": ["done"],
            "task watch": [failed["id"]],
            "task cancel": [asking["id"]],
            "task list": ["--context-id", done["contextId"]],
        }
        found = {
            "card": _card(http.get("/agent-card.json").json()),
            "finished task": _task(done),
            "failed task": _task(failed),
            "routes": _routes(http, skill, request),
            "JSON-RPC": _json_rpc(http, skill, request),
            "MCP tools": sorted(
                _tools(_body(http.post("/mcp", json=_rpc("tools/list"), headers=_MCP)))
            ),
            "uses": {"send, needs input": needs_input}
            | {
                name: _use(*name.split(), running.url, *args)[0]
                for name, args in client_commands.items()
            },
        }
        log = [json.loads(line) for line in running.log().splitlines() if '"door"' in line]
    records = audit_records(database)
    return found | {
        "exit code on SIGTERM": running.process.returncode,
        "audit": {
            "keys": value_fields(records),
            "keys in the log": value_fields(log),
            "doors": sorted({record["door"] for record in records}),
        },
    }


def _pull_request(folder):
    """A server's settings, and a request that names a sound pull request."""
    shop = make_shop(folder)
    number = _use("fix", shop, "--issue", issue("tax"))[1]["pr_number"]
    return {"LOCAL_REPOS": f"{REPO_NAME}={shop}"}, {"repo_name": REPO_NAME, "pr_number": number}


def _card(card):
    extensions = {each["uri"]: each for each in card["capabilities"]["extensions"]}
    schemas = extensions[SCHEMAS_EXTENSION]["params"]
    return {
        "name": card["name"],
        "first skill": card["skills"][0]["id"],
        "extensions": sorted(extensions),
        "interfaces": [
            f"{each['protocolBinding']} {each['protocolVersion']}"
            for each in card["supportedInterfaces"]
        ],
        "keys": _keys(card),
        "skills": {
            skill["id"]: {
                side: schema_fields(schemas[skill["id"]][side]) for side in ("input", "output")
            }
            for skill in card["skills"]
        },
    }


def _task(task):
    return {
        "state": task["status"]["state"],
        "artifacts": [artifact["name"] for artifact in task["artifacts"]],
        "keys": _keys(task),
        "keys in the text": _keys(result_of(task)),
    }


_V1 = {"A2A-Version": "1.0"}
_MCP = {"Accept": "application/json, text/event-stream"}


def _rpc(method, params=None):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}


def _body(reply):
    """The JSON of a reply, or of a stream's first event."""
    if reply.headers["content-type"].startswith("text/event-stream"):
        return json.loads(reply.text.partition("data:")[2].splitlines()[0])
    return reply.json()


def _message(name, request):
    parts = [{"text": json.dumps(request)}]
    return {"message": {"messageId": name, "role": "ROLE_USER", "parts": parts}}


def _routes(http, skill, request):
    def status(method, path, body=None, headers=None):
        return f"{method} {path}", http.request(
            method, path, json=body, headers=headers
        ).status_code

    pages = "/.well-known/agent-card.json /.well-known/agent.json /agent-card.json"
    pages += " /.well-known/jwks.json /health /healthz /docs /openapi.json"
    lookup = _rpc("tasks/get", {"id": "done"})
    statuses = [
        *(status("GET", path) for path in pages.split()),
        *(status("POST", path, lookup) for path in ("/", "/a2a", "/a2a/jsonrpc")),
        status("POST", "/mcp", _rpc("tools/list"), _MCP),
        status("POST", "/a2a/task", {"skill_id": skill, "params": request, "wait": True}),
        status("GET", "/a2a/task/done"),
        status("GET", "/a2a/task/unknown"),
        status("DELETE", "/a2a/task/done"),
        status("POST", "/message:send", _message("rest", request), _V1),
        status("POST", "/message:stream", _message("rest-stream", request), _V1),
        status("GET", "/tasks", None, _V1),
        status("GET", "/tasks/done", None, _V1),
        status("POST", "/tasks/done:cancel", {}, _V1),
        status("POST", "/tasks/done:subscribe", {}, _V1),
    ]
    return {
        "statuses": dict(statuses),
        "keys": {
            path: _keys(http.get(path).json())
            for path in ("/health", "/.well-known/jwks.json", "/a2a/task/done", "/a2a/task/unknown")
        },
    }


def _json_rpc(http, skill, request):
    """Each method's error code, or the keys at the top of its result."""
    task = {"id": "done"}
    parts = [{"kind": "text", "text": json.dumps(request)}]
    message = {"kind": "message", "role": "user", "parts": parts}
    methods = {
        "message/send": {"message": message | {"messageId": "send"}}
        | {"configuration": {"blocking": True}},
        "message/stream": {"message": message | {"messageId": "stream"}},
        "tasks/get": task,
        "tasks/cancel": task,
        "tasks/list": {},
        "tasks/resubscribe": task,
        "task.create": {"skill_id": skill, "params": request, "wait": True},
        "task.status": task,
        "task.cancel": task,
        skill: request,
        "SendMessage": _message("rpc", request),
        "SendStreamingMessage": _message("rpc-stream", request),
        "GetTask": task,
        "ListTasks": {},
        "CancelTask": task,
        "SubscribeToTask": task,
    }
    found = {}
    for method, params in methods.items():
        reply = http.post(
            "/", json=_rpc(method, params), headers=_V1 if method[0].isupper() else {}
        )
        body = _body(reply)
        found[method] = body["error"]["code"] if "error" in body else sorted(body["result"])
    return found


def _tools(reply):
    return {
        tool["name"]: {
            "input": schema_fields(tool["inputSchema"]),
            "output": schema_fields(tool.get("outputSchema") or {}),
        }
        for tool in reply["result"]["tools"]
    }


def mcp_on_stdio():
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([COMMAND, "mcp"], **pipes) as process:

        def write(message):
            print(json.dumps(message), file=process.stdin, flush=True)

        write(_rpc("initialize", hello))
        process.stdout.readline()
        write({"jsonrpc": "2.0", "method": "notifications/initialized"})
        write(_rpc("tools/list") | {"id": 2})
        return _tools(json.loads(process.stdout.readline()))


def signals(folder, model):
    """The exit code of a fix that is stopped while it waits for the model."""
    command = [COMMAND, "fix", make_shop(folder), "--issue", issue("tax")]
    model.delay, codes = 600, {}
    for number in (signal.SIGINT, signal.SIGTERM):
        model.requests.clear()
        with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
            try:
                until(lambda: model.requests)
            finally:
                process.send_signal(number)
        codes[number.name] = process.returncode
    return codes


SECTIONS = {
    "commands": lambda folder, model: commands(),
    "settings": lambda folder, model: settings(),
    "local commands": local_commands,
    "coder server": coder_server,
    "reviewer server": reviewer_server,
    "MCP on stdio": lambda folder, model: mcp_on_stdio(),
    "signals": signals,
}
