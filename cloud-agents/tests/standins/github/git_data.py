"""Routes that write git objects and refs. GitHub signs the commits that an App makes here."""

import base64
import secrets

from standins.github import shapes
from standins.github.calls import Refusal, found
from standins.loopback import Response


def store(call, content):
    return call.repo.git.run("hash-object", "-w", "--stdin", stdin=content).decode().strip()


def create_blob(call):
    sha = store(call, base64.b64decode(call.request.json["content"]))
    return Response({"sha": sha, "url": f"{call.shapes.api}/git/blobs/{sha}"}, 201)


def create_tree(call):
    git, fields = call.repo.git, call.request.json
    index = {"GIT_INDEX_FILE": str(git.path / f"index-{secrets.token_hex(4)}")}
    git.run("read-tree", fields["base_tree"], env=index)
    lines = []
    for entry in fields["tree"]:
        sha = store(call, entry["content"].encode()) if "content" in entry else entry["sha"]
        lines.append(f"{entry['mode'] if sha else 0} {sha or '0' * 40}\t{entry['path']}\0")
    git.run("update-index", "-z", "--index-info", stdin="".join(lines).encode(), env=index)
    if not (tree := git.run("write-tree", env=index, check=False)):
        raise Refusal(422, "tree.sha is not a valid blob")
    sha = tree.decode().strip()
    url = f"{call.shapes.api}/git/trees/{sha}"
    return Response({"sha": sha, "url": url, "tree": [], "truncated": False}, 201)


def get_commit(call, sha, status=200):
    git, url = call.repo.git, f"{call.shapes.api}/git/commits/{sha}"
    about = found(git.ask("log", "-1", "--format=%T%n%ae%n%ce%n%B", sha))
    tree, author, committer, message = about.split("\n", 3)
    signed = sha in call.repo.signed
    verification = {"verified": signed, "reason": "valid" if signed else "unsigned"}
    who = {"name": "", "date": shapes.LONG_AGO}
    return Response(
        shapes.links(url, "html")
        | {"sha": sha, "node_id": f"C_{sha}", "message": message, "parents": []}
        | {"tree": {"sha": tree, "url": url}}
        | {"author": who | {"email": author}, "committer": who | {"email": committer}}
        | {"verification": verification | shapes.each("signature payload verified_at", None)},
        status,
    )


def create_commit(call):
    fields, login = call.request.json, call.account.login
    author = {"GIT_AUTHOR_NAME": login, "GIT_AUTHOR_EMAIL": f"1+{login}@users.example.invalid"}
    parents = [f"-p{parent}" for parent in fields["parents"]]
    made = call.repo.git.run(
        "commit-tree", fields["tree"], *parents, stdin=fields["message"].encode(), env=author
    )
    sha = made.decode().strip()
    if login.endswith("[bot]") and not {"author", "committer", "signature"} & fields.keys():
        call.repo.signed.add(sha)
    return get_commit(call, sha, 201)


def create_ref(call):
    if call.repo.git.ref(ref := call.request.json["ref"]):
        raise Refusal(422, "Reference already exists")
    return set_ref(call, ref, 201)


def update_ref(call, name):
    git, fields = call.repo.git, call.request.json
    if not (old := git.ref(f"refs/{name}")):
        raise Refusal(422, "Reference does not exist")
    if not fields.get("force") and git.merge_base(old, fields["sha"]) != old:
        raise Refusal(422, "Update is not a fast forward")
    return set_ref(call, f"refs/{name}", 200)


def set_ref(call, ref, status):
    sha, url = call.request.json["sha"], f"{call.shapes.api}/git/{ref}"
    call.repo.git.set_ref(ref, sha)
    call.repo.follow_branches()
    target = {"type": "commit", "sha": sha, "url": url}
    return Response({"ref": ref, "node_id": f"REF_{ref}", "url": url, "object": target}, status)
