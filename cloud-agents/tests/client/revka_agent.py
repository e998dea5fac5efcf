"""A third-party agent that speaks only Revka's dialect."""

from standins.loopback import Response, StandIn


class RevkaOnly(StandIn):
    """Speaks Revka's dialect and no other. A task finishes at its second poll."""

    def __init__(self, **card):
        self.card = {"name": "Old Agent", "version": "1", "skills": [{"id": "echo"}], **card}
        self.routes = {}
        self.requests = []
        self.tasks = {}

    def handle(self, request):
        self.requests.append(request)
        if request.path in self.routes:
            return self.routes[request.path]
        if request.path == "/agent-card.json":
            return Response({"url": f"{self.url}/a2a", **self.card})
        if (request.method, request.path) != ("POST", "/a2a"):
            return Response({"detail": "Not Found"}, 404)
        try:
            reply = {"result": self.call(request.json["method"], request.json["params"])}
        except KeyError as error:
            code = -32001 if "/" in request.json["method"] else -32601
            reply = {"error": {"code": code, "message": f"not found: {error}"}}
        return Response({"jsonrpc": "2.0", "id": request.json["id"], **reply})

    def call(self, method, params):
        if method == "tasks/list":
            return {"tasks": list(self.tasks.values())}
        if method == "message/send":
            [text] = [p["text"] for p in params["message"]["parts"] if p["type"] == "text"]
            task = {"id": f"task-{len(self.tasks)}", "status": {"state": "submitted"}, "echo": text}
            return self.tasks.setdefault(task["id"], task)
        task = self.tasks[params["id"]]
        if method == "tasks/cancel":
            task["status"] = {"state": "canceled"}
        elif task["status"]["state"] == "submitted":
            task["status"] = {"state": "working", "message": "Thinking"}
        elif task["status"]["state"] == "working":
            task["status"] = {"state": "completed"}
            task["artifacts"] = [{"parts": [{"type": "text", "text": task["echo"]}]}]
        return task
