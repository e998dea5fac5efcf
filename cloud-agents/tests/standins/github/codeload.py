"""The separate host to which GitHub redirects downloads of archives and logs."""

import secrets

from standins.loopback import Response, StandIn


class Codeload(StandIn):
    def __init__(self, github):
        self.github = github
        self._signed, self._logs = {}, {}

    def sign(self, repo, sha):
        signature = secrets.token_hex(8)
        self._signed[signature] = (repo, sha)
        return f"{self.url}/{repo.name}/legacy.tar.gz/{sha}?token={signature}"

    def sign_log(self, text):
        signature = secrets.token_hex(8)
        self._logs[signature] = text
        return f"{self.url}/logs/job.txt?token={signature}"

    def handle(self, request):
        return self.github.intercept(request, self._archive)

    def _archive(self, request):
        if log := self._logs.get(request.query.get("token")):
            return Response(log.encode(), headers={"Content-Type": "text/plain"})
        if request.query.get("token") not in self._signed:
            return Response(b"404: Not Found", 404)
        repo, sha = self._signed[request.query["token"]]
        prefix = f"--prefix={repo.name.replace('/', '-')}-{sha[:7]}/"
        archive = repo.git.run("archive", "--format=tar.gz", "-1", prefix, sha)
        return Response(archive, headers={"Content-Type": "application/x-gzip"})
