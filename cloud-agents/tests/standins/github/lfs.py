"""Git LFS: the batch API, and the storage that its answers point to, on another host."""

import hashlib

from standins.loopback import Response, StandIn

BATCH = "/info/lfs/objects/batch"
SPEC = "https://git-lfs.github.com/spec/v1"
KEY = {"X-Storage-Key": "signed"}


class LfsStorage(StandIn):
    def __init__(self):
        self.objects, self.requests = {}, []

    def add(self, content):
        """Returns the pointer to commit."""
        oid = hashlib.sha256(content).hexdigest()
        self.objects[oid] = content
        return f"version {SPEC}\noid sha256:{oid}\nsize {len(content)}\n"

    def batch(self, request):
        operation = request.json["operation"]
        objects = [each | self._offer(operation, each["oid"]) for each in request.json["objects"]]
        return Response({"objects": objects}, 200, {"Content-Type": "application/vnd.git-lfs+json"})

    def _offer(self, operation, oid):
        if (oid in self.objects) == (operation == "download"):
            return {"actions": {operation: {"href": f"{self.url}/{oid}", "header": KEY}}}
        return {} if operation == "upload" else {"error": {"code": 404, "message": "Not found"}}

    def handle(self, request):
        self.requests.append(request)
        if not KEY.items() <= dict(request.headers).items():
            return Response(status=403)
        if request.method == "PUT":
            self.add(request.body)
            return Response()
        return Response(self.objects[request.path[1:]])
