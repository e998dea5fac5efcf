"""Standard A2A through the official 1.x client, on each interface that the card lists."""

import json
from contextlib import aclosing
from uuid import uuid4

import httpx
import pytest
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.types import a2a_pb2 as pb
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, ParseDict

from server.sample import BROKEN, HELD, QUICK, RESULT, sample_server
from servers import Revka, RpcError

LINK = "Please look at https://github.com/acme/api/pull/57"
INTERFACES = {"1.0 JSON-RPC": 0, "1.0 HTTP+JSON": 1, "0.3 JSON-RPC": 2}
only_1_0 = pytest.mark.parametrize("connect", list(INTERFACES)[:2], indirect=True)


@pytest.fixture(params=INTERFACES)
async def connect(request, url):
    async with httpx.AsyncClient(verify=False, timeout=60) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        chosen = card.supported_interfaces.pop(INTERFACES[request.param])
        del card.supported_interfaces[:]
        card.supported_interfaces.append(chosen)

        def client(streaming=False, polling=False):
            config = ClientConfig(
                httpx_client=http,
                streaming=streaming,
                polling=polling,
                supported_protocol_bindings=[chosen.protocol_binding],
            )
            return ClientFactory(config).create(card)

        yield client


def message_request(content, **fields):
    part = {"text": content} if isinstance(content, str) else {"data": content}
    message = {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": [part], **fields}
    return ParseDict({"message": message}, pb.SendMessageRequest())


async def send(client, content, **fields):
    [reply] = [reply async for reply in client.send_message(message_request(content, **fields))]
    return reply.task


def steps_of(events):
    updates = [event.status_update.status for event in events if event.HasField("status_update")]
    return [status.message.parts[0].text for status in updates if status.message.parts]


async def test_a_blocking_send_returns_the_result(connect):
    task = await send(connect(), {**QUICK, "note": 123})

    [artifact] = task.artifacts
    assert task.status.state == pb.TASK_STATE_COMPLETED
    assert json.loads(artifact.parts[0].text) == {**RESULT, "note": "123"}
    assert MessageToDict(artifact.parts[1].data)["verdict"] == "fine"


async def test_a_failed_task_says_why(connect):
    task = await send(connect(), BROKEN)

    assert task.status.state == pb.TASK_STATE_FAILED
    assert "the forge is down" in task.artifacts[0].parts[0].text


async def test_a_task_can_be_started_without_waiting_and_canceled(connect):
    client = connect(polling=True)
    task = await send(client, HELD)

    assert task.status.state == pb.TASK_STATE_SUBMITTED
    canceled = await client.cancel_task(pb.CancelTaskRequest(id=task.id))
    assert canceled.status.state == pb.TASK_STATE_CANCELED


async def test_progress_is_streamed_while_the_work_goes_on(connect, release):
    events = []
    async for event in connect(streaming=True).send_message(message_request(HELD)):
        events.append(event)
        if steps_of(events) == ["Reading"]:
            release.set()

    assert events[0].HasField("task")
    assert steps_of(events) == ["Reading", "Judging"]
    assert json.loads(events[-2].artifact_update.artifact.parts[0].text) == RESULT
    assert events[-1].status_update.status.state == pb.TASK_STATE_COMPLETED


async def test_a_client_that_disconnects_can_subscribe_again(connect, release):
    client = connect(streaming=True)
    async with aclosing(client.send_message(message_request(HELD))) as stream:
        again = pb.SubscribeToTaskRequest(id=(await anext(stream)).task.id)

    events = []
    async for event in client.subscribe(again):
        events.append(event)
        release.set()

    assert events[0].task.id == again.id
    assert events[-1].status_update.status.state == pb.TASK_STATE_COMPLETED
    with pytest.raises(errors.UnsupportedOperationError):
        await anext(client.subscribe(again))


async def test_prose_without_a_task_asks_for_one_and_goes_on(connect):
    client = connect()
    asked = await send(client, "Hello, can you help?")
    done = await send(client, LINK, taskId=asked.id)

    assert asked.status.state == pb.TASK_STATE_INPUT_REQUIRED
    assert "repo_name, pr_number" in asked.status.message.parts[0].text
    assert (done.id, done.context_id) == (asked.id, asked.context_id)
    assert done.status.state == pb.TASK_STATE_COMPLETED
    assert [message.role for message in done.history] == [pb.ROLE_USER, pb.ROLE_AGENT, pb.ROLE_USER]
    last = await client.get_task(pb.GetTaskRequest(id=done.id, history_length=1))
    assert [message.parts[0].text for message in last.history] == [LINK]
    assert not (await client.get_task(pb.GetTaskRequest(id=done.id, history_length=0))).history


async def test_a_question_ends_its_stream_and_can_be_canceled(connect):
    client = connect(streaming=True)
    asked = await send(client, "Hello")

    assert asked.status.state == pb.TASK_STATE_INPUT_REQUIRED
    canceled = await client.cancel_task(pb.CancelTaskRequest(id=asked.id))
    assert canceled.status.state == pb.TASK_STATE_CANCELED


async def test_errors_are_those_of_the_specification(connect):
    client = connect()
    done, asked = await send(client, QUICK), await send(client, "Hello")
    hook = pb.TaskPushNotificationConfig(task_id=done.id, id="1", url="http://127.0.0.1:9")

    for error, attempt in [
        (errors.TaskNotFoundError, client.get_task(pb.GetTaskRequest(id="unknown"))),
        (errors.TaskNotFoundError, send(client, QUICK, taskId="unknown")),
        (errors.TaskNotCancelableError, client.cancel_task(pb.CancelTaskRequest(id=done.id))),
        (errors.UnsupportedOperationError, send(client, QUICK, taskId=done.id)),
        (errors.InvalidParamsError, send(client, QUICK, taskId=asked.id, contextId="another")),
        (errors.ContentTypeNotSupportedError, send(client, "", parts=[{"raw": "AAAA"}])),
        (
            errors.PushNotificationNotSupportedError,
            client.create_task_push_notification_config(hook),
        ),
    ]:
        with pytest.raises(error):
            await attempt


@only_1_0
async def test_tasks_are_listed_in_pages_and_by_filter(connect):
    client = connect()
    tasks = [await send(client, QUICK, contextId="mine") for _ in range(5)]
    failed = await send(client, BROKEN)

    async def listed(**fields):
        return await client.list_tasks(pb.ListTasksRequest(**fields))

    pages = [await listed(context_id="mine", page_size=2)]
    while token := pages[-1].next_page_token:
        pages.append(await listed(context_id="mine", page_size=2, page_token=token))

    assert [task.id for page in pages for task in page.tasks] == [task.id for task in tasks[::-1]]
    assert [page.total_size for page in pages] == [5, 5, 5]
    assert not pages[0].tasks[0].artifacts
    assert list((await listed(status="TASK_STATE_FAILED", include_artifacts=True)).tasks) == [
        failed
    ]
    assert (await listed(status_timestamp_after=failed.status.timestamp)).total_size == 1
    assert (await listed(status="TASK_STATE_REJECTED")).total_size == 0
    for wrong in ({"page_token": "made-up"}, {"page_size": 101}, {"history_length": -1}):
        with pytest.raises(errors.InvalidParamsError):
            await listed(**wrong)


@pytest.mark.parametrize(("method", "version"), [("tasks/get", "1.0"), ("GetTask", "2.0")])
def test_a_method_under_the_wrong_version_is_refused(url, method, version):
    revka = Revka(url)
    revka.headers["A2A-Version"] = version
    with pytest.raises(RpcError, match="not supported"):
        revka.rpc(method, {"id": "any"})


def test_questions_expire_and_do_not_count_against_max_tasks():
    hello = {"message": {"messageId": "1", "parts": [{"kind": "text", "text": "Hello"}]}}
    with sample_server(max_tasks=2, input_timeout_seconds=0.5) as url:
        revka = Revka(url)
        asked = [revka.rpc("message/send", hello) for _ in range(3)]

        assert {task["status"]["state"] for task in asked} == {"input-required"}
        assert revka.send(HELD)["status"]["state"] == "submitted"
        assert revka.wait(asked[-1]["id"])["status"]["state"] == "failed"


def test_only_tasks_in_revkas_dialect_get_top_level_fields(url):
    message = {"messageId": "1", "parts": [{"kind": "data", "data": QUICK}]}
    revka = Revka(url)

    standard = revka.rpc("message/send", {"message": message, "configuration": {"blocking": True}})

    assert standard["status"]["state"] == "completed"
    assert "verdict" not in revka.get(standard["id"])
    assert revka.run(LINK)["verdict"] == "fine"


@pytest.mark.parametrize("value", ["NaN", "1e999", "[" * 31 + "]" * 31])
def test_a_data_part_that_json_rpc_would_refuse_is_refused_over_rest(url, web, value):
    message = '{"messageId": "1", "role": "ROLE_USER", "parts": [{"data": {"n": VALUE}}]}'
    body = f'{{"message": {message.replace("VALUE", value)}}}'
    reply = web.post(f"{url}/message:send", content=body, headers={"A2A-Version": "1.0"})
    assert reply.status_code == 400


def test_a_message_of_too_many_parts_is_refused(url):
    with pytest.raises(RpcError, match="at most 1000 items"):
        Revka(url).rpc("message/send", {"message": {"parts": [{"text": ""}] * 1001}})


def test_a_blank_id_is_no_id_and_a_wrong_one_is_explained(url):
    revka = Revka(url)
    task = revka.send(QUICK, contextId="")
    assert [listed["id"] for listed in revka.list(contextId="")] == [task["id"]]
    with pytest.raises(RpcError, match="id: must be 1 to 256 printable characters"):
        revka.send(QUICK, id="x" * 257)
