"""Routes for a repository, its commits, files and checks."""

import base64

from standins.github import shapes
from standins.github.calls import Refusal, found
from standins.loopback import Response

INLINE_BYTES = 2**20
KINDS = {"040000": "dir", "160000": "submodule", "120000": "symlink"}


def get_repository(call):
    return Response(call.shapes.repository())


def get_permission(call, login):
    role = call.repo.collaborators.get(login, "none" if call.repo.private else "read")
    user = shapes.user(call.github.url, login) | {"role_name": role}
    return Response({"permission": role, "role_name": role, "user": user})


def compare(call, span):
    git = call.repo.git
    base, head = (found(git.resolve(end)) for end in span.split("..."))
    if not (start := git.merge_base(base, head)):
        raise Refusal(404, f"No common ancestor between {base} and {head}.")
    ahead, behind = int(start != head), int(start != base)
    commits = git.ask("rev-list", "--reverse", f"{base}..{head}").split()
    return Response(
        shapes.links(f"{call.shapes.api}/compare/{span}", "diff html patch permalink")
        | {"base_commit": call.shapes.commit(base), "merge_base_commit": call.shapes.commit(start)}
        | {"status": [["identical", "behind"], ["ahead", "diverged"]][ahead][behind]}
        | {"ahead_by": len(commits), "behind_by": behind, "total_commits": len(commits)}
        | {"commits": [call.shapes.commit(sha) for sha in commits[-250:]]}
        | {"files": [call.shapes.file(entry) for entry in git.files(base, head)[:300]]}
    )


def get_content(call, path):
    git = call.repo.git
    commit = found(git.resolve(call.request.query.get("ref", call.repo.default_branch)))

    def entries(name):
        listing = git.ask("--literal-pathspecs", "ls-tree", "--long", "-z", commit, "--", name)
        for row in (listing or "").split("\0")[:-1]:
            about, _, entry = row.partition("\t")
            mode, _, sha, size = about.split()
            yield call.shapes.content(
                entry, KINDS.get(mode, "file"), sha, int(size.strip("-") or 0)
            )

    entry = found(next(entries(path), None))
    if entry["type"] == "dir":
        return Response(list(entries(f"{path}/")))
    if entry["type"] == "submodule":
        return Response(entry | {"submodule_git_url": entry["url"]})
    asked = f"{commit}:{path}\n".encode()
    header, _, content = git.run("cat-file", "--batch", "--follow-symlinks", stdin=asked).partition(
        b"\n"
    )
    if b" blob " not in header:
        return Response(entry | {"target": git.ask("cat-file", "blob", entry["sha"])})
    entry |= {"type": "file", "sha": header.split()[0].decode(), "size": len(content) - 1}
    if entry["size"] > INLINE_BYTES:
        return Response(entry | {"encoding": "none", "content": ""})
    return Response(entry | encoded(content[:-1]))


def get_blob(call, sha):
    content = found(call.repo.git.run("cat-file", "blob", sha, check=False))
    about = {"sha": sha, "node_id": f"B_{sha}", "url": f"{call.shapes.api}/git/blobs/{sha}"}
    return Response(about | {"size": len(content)} | encoded(content))


def get_tree(call, ref):
    git, tree = call.repo.git, []
    depth = ["-r", "-t"] if "recursive" in call.request.query else []
    for row in git.ask("ls-tree", "-z", *depth, found(git.resolve(ref))).split("\0")[:-1]:
        about, _, path = row.partition("\t")
        tree.append(dict(zip(("mode", "type", "sha"), about.split(), strict=True), path=path))
    about = {"sha": ref, "url": f"{call.shapes.api}/git/trees/{ref}"}
    most = call.repo.listed_entries
    return Response(about | {"tree": tree[:most], "truncated": len(tree) > most})


def encoded(content):
    return {"encoding": "base64", "content": base64.encodebytes(content).decode()}


def get_tarball(call, ref):
    url = call.github.codeload.sign(call.repo, found(call.repo.git.resolve(ref)))
    return Response(b"", 302, {"Location": url})


def checks_of(call, ref, status):
    sha = found(call.repo.git.resolve(ref))
    return [check for check in call.repo.checks if (check.sha, check.status) == (sha, status)]


def list_check_runs(call, ref):
    """Each was added as if by a workflow of its own, so `filter=latest` hides none."""
    runs = checks_of(call, ref, status=False)[::-1]
    return call.page(
        runs, call.shapes.check_run, lambda page: {"total_count": len(runs), "check_runs": page}
    )


def list_workflow_runs(call):
    sha = call.request.query.get("head_sha")
    runs = [run for run in reversed(call.repo.workflow_runs) if sha in (None, run.sha)]
    return call.page(
        runs,
        call.shapes.workflow_run,
        lambda page: {"total_count": len(runs), "workflow_runs": page},
    )


def list_jobs(call, run_id):
    jobs = [job for job in call.repo.checks if job.workflow and job.workflow.id == int(run_id)]
    return call.page(jobs, call.shapes.job, lambda page: {"total_count": len(jobs), "jobs": page})


def get_status(call, ref):
    latest = list({check.name: check for check in checks_of(call, ref, status=True)}.values())
    states = {check.conclusion for check in latest}
    # With no statuses at all, GitHub says "pending".
    state = "success" if states == {"success"} else "pending"
    combined = shapes.links(f"{call.shapes.api}/commits/{ref}/status", "commit") | {
        "state": "failure" if states & {"failure", "error"} else state,
        "sha": call.repo.git.resolve(ref),
        "total_count": len(latest),
        "repository": call.shapes.repository(),
    }
    return call.page(latest, call.shapes.status, lambda page: combined | {"statuses": page})


def check_by_id(call, number):
    return found(next((check for check in call.repo.checks if check.id == int(number)), None))


def list_annotations(call, number):
    return call.page(check_by_id(call, number).annotations, call.shapes.annotation)


def get_job_log(call, number):
    url = call.github.codeload.sign_log(found(check_by_id(call, number).log))
    return Response(b"", 302, {"Location": url})
