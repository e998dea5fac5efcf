"""What the database stores, how it expires, and how it survives upgrades."""

import asyncio
import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from cloud_agents.errors import AgentError
from cloud_agents.settings import Settings
from cloud_agents.tasks.costs import CostQuery
from cloud_agents.tasks.engine import CallRecord, EngineUnavailable, EventQuery, TaskQuery, settle
from cloud_agents.tasks.task import State, now
from tasks.database.helpers import engine_on, sql
from tasks.fake_agent import OWNER, FakeAgent, eventually

RELEASED = sorted((Path(__file__).parent / "released").glob("*.sql"))


def check_database(url):
    from cloud_agents.tasks.database import check_database

    return check_database(Settings(database_url=url))


@pytest.mark.slow
async def test_tasks_outlive_their_engine_and_a_clean_stop_is_not_a_try(url, fake):
    async with engine_on(url, fake.agent, max_task_tries=1) as engine:
        done = await settle(engine, await engine.submit(fake.task("done", "say hello")))
        working = await engine.submit(fake.task("working", "spend pro 1", "wait go", lock="one"))
        waiting = await engine.submit(fake.task("waiting", lock="one"))
        await fake.until("start", "working")
    fake.open("go")

    async with engine_on(url, fake.agent, max_task_tries=1) as engine:
        assert await engine.get(OWNER, "done") == done
        assert (await settle(engine, waiting)).state is State.COMPLETED
        resumed = await engine.get(OWNER, working.id)

    assert resumed.state is State.COMPLETED
    assert resumed.cost_usd == resumed.detail["usage"]["cost_usd"] == 2
    assert resumed.steps == ("Starting again: the last run was interrupted",)
    starts = [name for event, name, _ in fake.events() if event == "start"]
    assert starts == ["done", "working", "working", "waiting"]
    assert sql(url, "SELECT * FROM cloud_agents_instances") == []


async def test_a_task_that_new_code_cannot_run_fails_with_the_reason(sqlite_url, fake):
    async with engine_on(sqlite_url, fake.agent) as engine:
        task = await engine.submit(fake.task("old", "wait never"))
    changed = replace(fake.agent, skills=[replace(fake.agent.skills[0], id="renamed")])

    async with engine_on(sqlite_url, changed) as engine:
        assert (await settle(engine, task)).error == "this release of the agent has no skill job"


async def test_both_agents_share_a_database_and_a_repositorys_month_but_no_task(url, fake):
    async with engine_on(url, fake.agent) as coder:
        await coder.submit(fake.task("same", "spend pro 3", "wait never", lock="same"))
        await fake.until("start", "same")

    async with engine_on(url, FakeAgent(fake.folder, "reviewer").agent) as reviewer:
        assert (await reviewer.list(OWNER, TaskQuery(count=True))).total == 0
        done = await settle(
            reviewer, await reviewer.submit(fake.task("same", "month", lock="same"))
        )
        assert await reviewer.costs(OWNER, CostQuery(by="task")) == []

    assert (done.state, done.detail["month"]) == (State.COMPLETED, 3)
    states = sql(url, "SELECT agent, state FROM cloud_agents_tasks ORDER BY agent")
    assert states == [("coder", "working"), ("reviewer", "completed")]


async def test_everything_is_json_and_the_tables_are_as_the_code_has_them(url, fake):
    from alembic.autogenerate import compare_metadata
    from alembic.migration import MigrationContext

    from cloud_agents.tasks.database.schema import existing_tables, metadata

    # An instance purges ended workflows as it starts. This one shows when that is over.
    async with engine_on(url, fake.agent) as engine:
        await engine.submit(fake.task("earlier", "wait never"))
    sql(url, "DELETE FROM cloud_agents_tasks")
    sql(url, "UPDATE workflow_status SET status = 'SUCCESS'")

    async with engine_on(url, fake.agent, takeover_seconds=600) as engine:
        await eventually(lambda: sql(url, "SELECT status FROM workflow_status") == [])
        task = fake.task("done").changed(origin={"not JSON": float("nan")})
        await settle(engine, await engine.submit(task))
        await eventually(lambda: sql(url, "SELECT status FROM workflow_status") == [("SUCCESS",)])

    [(key, *texts)] = sql(
        url,
        "SELECT key, CAST(origin AS TEXT), CAST(result AS TEXT) FROM cloud_agents_tasks",
    )
    assert json.loads(texts[0]) == {"not JSON": None}
    assert json.loads(texts[1])["name"] == "done"
    assert sql(url, "SELECT serialization FROM workflow_status") == [("portable_json",)]
    [(inputs,)] = sql(url, "SELECT inputs FROM workflow_input")
    assert key in json.dumps(json.loads(inputs))
    assert sql(url, "SELECT output, error FROM workflow_output") == [("null", None)]
    assert sql(url, "SELECT * FROM operation_outputs") == []

    ours = {"include_name": lambda name, kind, _: kind != "table" or name in metadata.tables}
    with existing_tables(Settings(database_url=url)) as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=ours), metadata) == []


@pytest.mark.slow
async def test_finished_tasks_and_old_calls_expire_and_nothing_else(url, fake):
    call = {"agent": "coder", "door": "a2a", "latency_ms": 1, "outcome": "ok"}
    async with engine_on(url, fake.agent, task_retention_days=1e-9, takeover_seconds=1) as engine:
        await engine.submit(fake.task("working", "wait never"))
        await engine.submit(fake.task("done", "spend pro 0.5"))
        engine.record(CallRecord(**call, method="old", started_at=now() - timedelta(days=91)))
        engine.record(CallRecord(**call, method="recent", started_at=now() - timedelta(days=89)))

        await eventually(lambda: sql(url, "SELECT id FROM cloud_agents_tasks") == [("working",)])
        await eventually(lambda: sql(url, "SELECT method FROM cloud_agents_calls") == [("recent",)])
        await eventually(lambda: sql(url, "SELECT status FROM workflow_status") == [("PENDING",)])

        assert sql(url, "SELECT * FROM cloud_agents_events") == []
        [total] = await engine.costs(OWNER, CostQuery(by="task"))
        assert (total.key, total.cost_usd) == ("done", 0.5)


async def test_a_task_whose_workflow_is_lost_is_queued_again(sqlite_url, fake):
    async with engine_on(sqlite_url, fake.agent) as engine:
        task = await engine.submit(fake.task("orphan", "wait go"))
    sql(sqlite_url, "UPDATE workflow_status SET status = 'ERROR'")
    fake.open("go")

    async with engine_on(sqlite_url, fake.agent) as engine:
        assert (await settle(engine, task)).state is State.COMPLETED


@pytest.mark.parametrize("dump", RELEASED, ids=lambda dump: dump.stem)
async def test_a_database_of_an_earlier_release_opens_and_its_work_goes_on(dump, tmp_path, fake):
    """Each release adds its dump to released/. None is ever changed."""
    from cloud_agents.tasks.database import read_calls

    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        database.executescript(dump.read_text())
    url = f"sqlite:///{tmp_path}/old.db"
    fake.open("go")

    async with engine_on(url, fake.agent, audit_retention_days=36500) as engine:
        await engine.resume(OWNER, "asking", fake.task("asking").request, {})
        tasks = (await engine.list(OWNER, TaskQuery())).tasks
        ended = {task.id: await settle(engine, task) for task in tasks}
        assert await engine.submit(fake.task("done", "say hello")) == ended["done"]
        [said] = await engine.events(OWNER, "done", EventQuery())
        [restart] = await engine.events(OWNER, "working", EventQuery())
        assert (said.text, restart.text[:14]) == ("hello", "Starting again")

    assert {name: task.result and task.result["name"] for name, task in ended.items()} == {
        "done": "done",
        "failed": None,
        "working": "working",
        "waiting": "waiting",
        "asking": "asking",
    }
    assert (ended["done"].steps, ended["failed"].error) == (("hello",), '"No" 한\n')
    assert not fake.pids("start", "done")
    assert [call.task_id for call in read_calls(Settings(database_url=url), limit=9)] == ["done"]


async def test_tasks_of_revision_0001_are_listed_by_repository_after_the_upgrade(url, fake):
    from alembic import command
    from alembic.config import Config

    from cloud_agents.tasks.database import connection, schema

    pool = connection.connect(connection.database_url(Settings(database_url=url)))
    with pool.begin() as database:
        config = Config(
            attributes={"connection": database, "version_table": "cloud_agents_version"}
        )
        config.set_main_option("script_location", str(Path(schema.__file__).parent / "migrations"))
        command.upgrade(config, "0001")
    pool.dispose()
    params = {"repo_name": "Acme/API", "issue_number": 42, "issue_body": "\0"}
    sql(
        url,
        f"""INSERT INTO cloud_agents_tasks (key, agent, owner, id, context_id, fingerprint, params,
            needs_input, origin, state, created_at, updated_at, steps, step_count, detail, revision,
            tries, cancel_requested, past_return)
        VALUES ('{schema.digest("coder", OWNER, "old")}', 'coder', '{OWNER}', 'old', 'ctx', '',
            '{json.dumps(params)}', false, '{{}}', 'completed', '2026-01-01 00:00:00.000000',
            '2026-01-01 00:00:00.000000', '["late"]', 300, '{{"usage": {{"calls": 3}}}}', 0, 1,
            false, false)""",
    )

    async with engine_on(url, fake.agent) as engine:
        query = TaskQuery(repository="acme/api", number=42, search="api#42 old")
        [task] = (await engine.list(OWNER, query)).tasks
        [step] = await engine.events(OWNER, "old", EventQuery())

    assert (task.request.params, task.cost_usd) == (params, None)
    assert (step.seq, step.text) == (300, "late")


async def test_a_database_of_a_newer_release_is_refused_untouched(url, fake, tmp_path):
    sql(url, "CREATE TABLE cloud_agents_version (version_num TEXT)")
    sql(url, "INSERT INTO cloud_agents_version VALUES ('9999')")

    def contents():
        if url.startswith("sqlite"):
            return {file: file.read_bytes() for file in tmp_path.glob("tasks.db*")}
        return sql(url, "SELECT * FROM pg_tables, cloud_agents_version ORDER BY 1, 2")

    before = contents()
    with pytest.raises(AgentError, match=r"newer release \(schema 9999"):
        async with engine_on(url, fake.agent):
            pass
    with pytest.raises(AgentError, match="newer release"):
        check_database(url)
    assert contents() == before


async def test_a_sqlite_file_is_made_private_in_a_new_folder_and_never_by_a_check(tmp_path, fake):
    file = tmp_path / "새 folder" / "tasks.db"
    assert check_database(f" sqlite:///{file}\n") == f"SQLite at {file}, set up at first start"
    assert not file.parent.exists()

    async with engine_on(f"sqlite:///{file}", fake.agent) as engine:
        assert (await settle(engine, await engine.submit(fake.task("a")))).result

    assert check_database(f"sqlite:///{file}") == f"SQLite at {file}, schema 0005"
    assert file.stat().st_mode & 0o077 == 0


async def test_a_database_that_is_not_in_utf8_keeps_any_text_or_is_refused(postgres, fake):
    def encoded(encoding):
        return postgres.new_database(f"ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")

    with pytest.raises(AgentError, match="is in LATIN1"):
        async with engine_on(encoded("LATIN1"), fake.agent):
            pass
    async with engine_on(encoded("SQL_ASCII"), fake.agent) as engine:
        task = await settle(engine, await engine.submit(fake.task("한글 🎉", "say é")))
    assert (task.id, task.result["name"], task.steps) == ("한글 🎉", "한글 🎉", ("é",))


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg2"])
def test_every_spelling_of_a_postgresql_url_works(postgres_url, scheme):
    url = postgres_url.replace("postgresql://postgres", f"{scheme}://postgres:p%40ss%25")

    assert check_database(url).endswith("on 127.0.0.1, set up at first start")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("tasks.db", "not a URL"),
        ("mysql://127.0.0.1/tasks", "is a mysql URL"),
        ("sqlite://", "names no file"),
        ("sqlite:///:memory:", "names no file"),
        ("sqlite:///{folder}/notes.txt", "not a database"),
        ("sqlite:///{folder}/notes.txt/tasks.db", "cannot create"),
        ("sqlite://data/tasks.db", "lacks a slash"),
        ("postgresql://me:hunter2@127.0.0.1:9", "names no database"),
        ("postgresql://me:hunter2%00@127.0.0.1:9/tasks", "%25"),
        ("postgresql://me:a@127.0.0.1:9/hunter2@127.0.0.1:9/tasks", "%40"),
        ("postgresql://me:a@127.0.0.1:9?hunter2=@127.0.0.1:9/tasks", "%40"),
        ("postgresql://me:hunter2@2@127.0.0.1:9/tasks", "%40"),
        ("postgresql://me:hunter2@127.0.0.1:9/tasks", "cannot use PostgreSQL database tasks on"),
    ],
)
async def test_a_url_that_cannot_work_stops_the_start_with_its_cause(bad, cause, fake, tmp_path):
    (tmp_path / "notes.txt").write_text("These are notes, not a database.")

    with pytest.raises(AgentError, match=cause) as refusal:
        async with engine_on(bad.format(folder=tmp_path), fake.agent):
            pass

    assert "hunter2" not in str(refusal.value)


async def test_a_second_engine_in_one_process_is_refused_and_harms_nothing(sqlite_url, fake):
    async with engine_on(sqlite_url, fake.agent) as engine:
        with pytest.raises(AgentError, match="one durable agent"):
            async with engine_on(sqlite_url, FakeAgent(fake.folder, "reviewer").agent):
                pass

        assert (await settle(engine, await engine.submit(fake.task("a")))).result


@pytest.mark.slow
async def test_a_database_that_hangs_blocks_nothing_and_keeps_no_refused_task(sqlite_url, fake):
    call = {"agent": "coder", "door": "a2a", "method": "late", "latency_ms": 1, "outcome": "ok"}
    async with engine_on(sqlite_url, fake.agent) as engine:
        running = await engine.submit(fake.task("running", "wait go", "say done"))
        await fake.until("start", "running")

        with closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as blocker:
            blocker.execute("BEGIN IMMEDIATE")
            refused = asyncio.create_task(engine.submit(fake.task("refused")))
            engine.record(CallRecord(**call, started_at=now()))
            fake.open("go")
            await fake.until("end", "running")
            assert not refused.done()
            with pytest.raises(EngineUnavailable):
                await refused

        await eventually(lambda: sql(sqlite_url, "SELECT method FROM cloud_agents_calls"))
        assert (await settle(engine, running)).steps == ("done",)

    assert sql(sqlite_url, "SELECT id FROM cloud_agents_tasks") == [("running",)]
    assert sql(sqlite_url, "SELECT method FROM cloud_agents_calls") == [("late",)]
