"""Stands in for gcloud on PATH: records each call, and keeps a project's state in a JSON file.

As gcloud does, it refuses an unknown flag, a resource that exists already, a member that does not,
and an API that is off.
"""

import json
import os
import re
import sys
from pathlib import Path

FILE = Path(os.environ["GCLOUD_STATE"])
SWITCHES = ("--quiet", "--enabled", "--no-allow-unauthenticated", "--no-cpu-throttling")
SWITCHES += ("--allow-unauthenticated",)
POOLS = "iam workload-identity-pools"
OIDC = "location workload-identity-pool issuer-uri attribute-mapping attribute-condition"
FLAGS = {
    "services list": "enabled",
    "services enable": "",
    "projects describe": "",
    "builds get-default-service-account": "region",
    "iam service-accounts list": "",
    "iam service-accounts create": "",
    "secrets list": "",
    "secrets create": "replication-policy",
    "secrets versions list": "filter",
    "secrets versions add": "data-file",
    f"{POOLS} list": "location",
    f"{POOLS} create": "location",
    f"{POOLS} providers list": "location workload-identity-pool",
    f"{POOLS} providers create-oidc": OIDC,
    f"{POOLS} providers update-oidc": OIDC,
    "run deploy": "region source no-allow-unauthenticated service-account memory timeout cpu "
    "set-secrets set-env-vars update-secrets update-env-vars min-instances max-instances "
    "no-cpu-throttling execution-environment build-service-account "
    "allow-unauthenticated command args",
    "run services list": "region",
    "run services get-iam-policy": "region flatten",
    "run services add-iam-policy-binding": "region member role condition",
}
for _group in ("projects", "secrets", "iam service-accounts"):
    FLAGS[f"{_group} get-iam-policy"] = "flatten"
    FLAGS[f"{_group} add-iam-policy-binding"] = "member role condition"
NEEDS = {"secrets": "secretmanager", "iam": "iam", "builds": "cloudbuild", "run": "run"}
BUILD_ACCOUNT = "123456-compute@developer.gserviceaccount.com"


def parse(args):
    words, flags, rest = [], {}, iter(args)
    for arg in rest:
        name, equals, value = arg.partition("=")
        if not arg.startswith("--"):
            words.append(arg)
        else:
            flags[name[2:]] = value if equals or arg in SWITCHES else next(rest)
    command = next(name for name in FLAGS if words[: len(name.split())] == name.split())
    if unknown := flags.keys() - {*FLAGS[command].split(), "project", "quiet", "format"}:
        sys.exit(f"ERROR: unrecognized arguments: {unknown}")
    return command, words[len(command.split()) :], flags


def create(collection, name, value):
    if name in collection:
        sys.exit(f"ERROR: ALREADY_EXISTS: {name}")
    collection[name] = value


def pairs(text):
    delimiter, items = re.fullmatch(r"(?:\^(.+?)\^)?(.*)", text, re.DOTALL).groups(",")
    return dict(item.split("=", 1) for item in items.split(delimiter))


def deploy(state, name, flags):
    service = state["services"].setdefault(name, {"env-vars": {}, "secrets": {}})
    for kind in ("env-vars", "secrets"):
        if f"set-{kind}" in flags:
            service[kind] = pairs(flags.pop(f"set-{kind}"))
        else:
            service[kind] |= pairs(flags.pop(f"update-{kind}"))
    source = Path(flags["source"])
    service["staged"] = sorted(path.name for path in source.glob("staged/*"))
    service["flags"] = flags


def bind(state, resource, flags):
    kind, _, email = flags["member"].partition(":")
    if kind == "serviceAccount" and email not in (*state["accounts"], BUILD_ACCOUNT):
        sys.exit(f"ERROR: Service account {email} does not exist.")
    state["bindings"].append([resource, flags["role"], flags["member"]])


def read(state, command, name):
    """Rows of the fields that a command gives."""
    if command.endswith("get-iam-policy"):
        return [
            {"bindings.role": role, "bindings.members": member, "bindings.condition.title": ""}
            for resource, role, member in state["bindings"]
            if resource == name
        ]
    versions = state["secrets"].get(name, ())
    return {
        "services list": [{"config.name": api} for api in state["apis"]],
        "projects describe": [{"projectNumber": "123456"}],
        "builds get-default-service-account": [
            {"serviceAccountEmail": f"projects/123456/serviceAccounts/{BUILD_ACCOUNT}"}
        ],
        "iam service-accounts list": [{"email": email} for email in state["accounts"]],
        "run services list": [
            {"metadata.name": service, "status.url": f"https://{service}.example"}
            for service in state["services"]
        ],
        "secrets list": [{"name.basename()": secret} for secret in state["secrets"]],
        "secrets versions list": [{"name": str(n)} for n, _ in enumerate(versions, 1)],
        f"{POOLS} list": [{"name.basename()": pool} for pool in state["pools"]],
        f"{POOLS} providers list": [
            {"name.basename()": provider, "attributeCondition": condition}
            for provider, condition in state["providers"].items()
        ],
    }[command]


def change(state, command, names, flags):
    name = names[0]
    match command.removeprefix(POOLS).split():
        case ["services", "enable"]:
            state["apis"] += names
        case ["iam", "service-accounts", "create"]:
            create(state["accounts"], f"{name}@{flags['project']}.iam.gserviceaccount.com", {})
        case ["secrets", "create"]:
            create(state["secrets"], name, [])
        case ["secrets", "versions", "add"]:
            state["secrets"][name].append(sys.stdin.read())
        case ["create"]:
            create(state["pools"], name, {})
        case ["providers", verb]:
            if verb == "update-oidc":
                del state["providers"][name]
            create(state["providers"], name, flags["attribute-condition"])
        case ["run", "deploy"]:
            deploy(state, name, flags)
        case _:
            bind(state, name, flags)


def main(state):
    command, names, flags = parse(sys.argv[1:])
    state["calls"].append(sys.argv[1:])
    if command in state["failures"]:
        state["failures"].remove(command)
        sys.exit(f"ERROR: (gcloud) {command} is unavailable")
    if (api := NEEDS.get(command.split()[0])) and f"{api}.googleapis.com" not in state["apis"]:
        sys.exit(f"ERROR: {api}.googleapis.com is not enabled")
    if "format" not in flags:
        state["changes"].append(command)
        return change(state, command, names, flags)
    fields = flags["format"].removeprefix("value(")[:-1].split(",")
    for row in read(state, command, names[0] if names else None):
        print(*(row[field] for field in fields), sep="\t")
    return None


if __name__ == "__main__":
    project = json.loads(FILE.read_text())
    try:
        main(project)
    finally:
        FILE.write_text(json.dumps(project))
