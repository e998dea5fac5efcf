"""Routes for following a repository: events, edits, collaborators and statuses."""

from standins.github import shapes
from standins.github.calls import Refusal, found, invalid
from standins.loopback import Response


def list_events(call, number):
    return call.page(found(call.repo.item(number)).events, call.shapes.event)


def list_collaborators(call):
    def shape(entry):
        login, role = entry
        about = {"role_name": role, "permissions": shapes.permissions(role)}
        return shapes.user(call.github.url, login) | about

    return call.page(list(call.repo.collaborators.items()), shape)


def list_commits(call):
    """Only the newest."""
    if not (head := call.repo.head(call.repo.default_branch)):
        raise Refusal(409, "Git Repository is empty.")
    return call.page([head], call.shapes.commit)


def create_status(call, sha):
    fields = call.request.json
    description = fields.get("description") or ""
    if len(description) > 140:
        raise invalid("Status", "description is too long (maximum is 140 characters)")
    if any(ord(character) > 0xFFFF for character in description):
        raise invalid("Status", "description doesn't accept 4-byte Unicode")
    if not call.repo.git.resolve(sha):
        raise Refusal(422, f"No commit found for SHA: {sha}")
    conclusion = None if fields["state"] == "pending" else fields["state"]
    check = call.repo.add_check(sha, fields["context"], conclusion, description, status=True)
    check.url = fields.get("target_url")
    creator = shapes.user(call.github.url, call.account.login)
    return Response(call.shapes.status(check) | {"creator": creator}, 201)


def query_edits(call, ids):
    """Newest first. Once a text is edited, its first version counts as an edit too."""

    def edit(login, at):
        kind = "Bot" if login.endswith("[bot]") else "User"
        editor = {"__typename": kind, "login": login.removesuffix("[bot]")}
        return {"editedAt": shapes.timestamp(at), "editor": editor}

    def node(text):
        edits = [*reversed(text.edits), (text.author, text.created_at)] if text.edits else []
        page = {"pageInfo": {"hasNextPage": len(edits) > 100}}
        return {"userContentEdits": page | {"nodes": [edit(*each) for each in edits[:100]]}}

    def text(node_id):
        kind, *numbers = node_id.split("_")
        if kind in ("I", "PR"):
            return call.github.repo_by_id(numbers[0]).item(numbers[1])
        posts = (post for repo in call.github.repos.values() for _, post in repo.posts())
        return next((post for post in posts if post.id == int(numbers[0])), None)

    texts = list(map(text, ids))
    answer = {"data": {"nodes": [each and node(each) for each in texts]}}
    missing = {"type": "NOT_FOUND", "message": "Could not resolve to a node with that global id"}
    return Response(answer | ({} if all(texts) else {"errors": [missing]}))
