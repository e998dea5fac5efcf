import pytest

from server.sample import BROKEN, HELD, QUICK, RESULT
from servers import Revka, RpcError, until


def new(params, **more):
    return {"skill_id": "sample-review", "params": params, **more}


def test_a_task_is_created_read_and_canceled(url, web):
    created = web.post(f"{url}/a2a/task", json=new(HELD, task_id="run/1")).json()
    address = f"{url}/a2a/task/{created['task_id']}"

    assert (created["task_id"], created["state"]) == ("run/1", "submitted")
    until(lambda: web.get(address).json()["progress"] == ["Reading"])
    assert web.post(f"{url}/a2a/task", json=new(QUICK, task_id="run/1")).status_code == 409
    assert web.delete(address).json()["state"] == "canceled"


def test_with_wait_the_answer_holds_the_result_or_the_reason(url, web):
    done = web.post(f"{url}/a2a/task", json=new(QUICK, wait=True)).json()
    failed = web.post(f"{url}/a2a/task", json=new(BROKEN, wait=True)).json()

    assert (done["state"], done["result"]) == ("completed", RESULT)
    assert (failed["state"], failed["reason"]) == ("failed", "the forge is down")
    assert web.delete(f"{url}/a2a/task/{done['task_id']}").status_code == 409
    assert web.get(f"{url}/a2a/task/unknown").status_code == 404


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (new({"repo_name": "acme/api"}), "missing required fields: pr_number"),
        (new({**QUICK, "action": "merge"}), "action"),
        ({"skill_id": "sample-burn", "params": QUICK}, "sample-review, sample-merge"),
        ({"skill_id": "sample-review"}, "params"),
        (new(QUICK, wiat=True), "wiat"),
    ],
)
def test_wrong_input_is_a_422_and_makes_no_task(url, web, body, named):
    response = web.post(f"{url}/a2a/task", json=body)

    assert response.status_code == 422
    assert named in response.json()["error"]["message"]
    assert Revka(url).list() == []


def test_the_task_methods_work_over_json_rpc(url):
    rpc = Revka(f"{url}/a2a/jsonrpc").rpc
    task = {"task_id": rpc("task.create", new(HELD))["task_id"]}

    until(lambda: rpc("task.status", task)["state"] == "working")
    assert rpc("task.cancel", task)["state"] == "canceled"
    assert rpc("tasks/get", {"id": task["task_id"]})["status"]["state"] == "canceled"


def test_a_skills_id_is_a_synchronous_method(url):
    rpc = Revka(f"{url}/a2a/jsonrpc").rpc

    assert rpc("sample-merge", QUICK) == RESULT
    with pytest.raises(RpcError, match="the forge is down") as failed:
        rpc("sample-review", BROKEN)
    assert failed.value.code == -32000


def test_the_docs_give_an_example_that_works(url, web):
    route = web.get(f"{url}/openapi.json").json()["paths"]["/a2a/task"]["post"]
    example = route["requestBody"]["content"]["application/json"]["schema"]["examples"][0]

    assert "/openapi.json" in web.get(f"{url}/docs").text
    assert web.post(f"{url}/a2a/task", json=example).json()["state"] == "submitted"
