"""Each protocol's request, as (method, path, JSON body, headers)."""

V1 = {"A2A-Version": "1.0"}
MCP = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-06-18"}


def rpc(method, params, path="/", headers=None):
    return "POST", path, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers


def tool(name, arguments):
    return rpc("tools/call", {"name": name, "arguments": arguments}, "/mcp", MCP)


def v03(task, **more):
    return {"message": {"role": "user", "parts": [{"kind": "data", "data": task}], **more}}


def v1(task):
    return {"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"data": task}]}}


def skill(task):
    return f"sample-{task.get('action', 'review')}"


def new_task(task):
    return {"skill_id": skill(task), "params": task}


STARTS = {
    "revka": lambda task: rpc("message/send", v03(task)),
    "0.3": lambda task: rpc("message/send", v03(task, messageId="1"), "/a2a"),
    "0.3 stream": lambda task: rpc("message/stream", v03(task, messageId="1")),
    "1.0": lambda task: rpc("SendMessage", v1(task), headers=V1),
    "1.0 stream": lambda task: rpc("SendStreamingMessage", v1(task), headers=V1),
    "rest": lambda task: ("POST", "/message:send", v1(task), V1),
    "rest stream": lambda task: ("POST", "/message:stream", v1(task), V1),
    "plain": lambda task: ("POST", "/a2a/task", new_task(task), None),
    "task.create": lambda task: rpc("task.create", new_task(task), "/a2a/jsonrpc"),
    "skill method": lambda task: rpc(skill(task), task, "/a2a/jsonrpc"),
    "mcp": lambda task: tool(skill(task), task),
    "mcp request": lambda task: tool(
        "a2a_handle_request", {"method": "message/send", "params": v03(task)}
    ),
}
# Every way to read, list, follow or cancel an existing task.
LOOKUPS = {
    "tasks/get": lambda id: rpc("tasks/get", {"id": id}),
    "tasks/list": lambda id: rpc("tasks/list", {}),
    "tasks/resubscribe": lambda id: rpc("tasks/resubscribe", {"id": id}),
    "GetTask": lambda id: rpc("GetTask", {"id": id}, headers=V1),
    "ListTasks": lambda id: rpc("ListTasks", {}, headers=V1),
    "SubscribeToTask": lambda id: rpc("SubscribeToTask", {"id": id}, headers=V1),
    "rest get": lambda id: ("GET", f"/tasks/{id}", None, V1),
    "rest list": lambda id: ("GET", "/tasks", None, V1),
    "rest subscribe": lambda id: ("POST", f"/tasks/{id}:subscribe", None, V1),
    "plain get": lambda id: ("GET", f"/a2a/task/{id}", None, None),
    "task.status": lambda id: rpc("task.status", {"task_id": id}),
    "plain list": lambda id: ("GET", "/a2a/tasks", None, None),
    "task.list": lambda id: rpc("task.list", {}),
    "mcp get": lambda id: tool("a2a_get_task", {"task_id": id}),
    "mcp list": lambda id: tool("a2a_list_tasks", {}),
    "tasks/cancel": lambda id: rpc("tasks/cancel", {"id": id}),
    "CancelTask": lambda id: rpc("CancelTask", {"id": id}, headers=V1),
    "rest cancel": lambda id: ("POST", f"/tasks/{id}:cancel", None, V1),
    "plain cancel": lambda id: ("DELETE", f"/a2a/task/{id}", None, None),
    "task.cancel": lambda id: rpc("task.cancel", {"task_id": id}),
    "mcp cancel": lambda id: tool("a2a_cancel_task", {"task_id": id}),
}
