"""Durable engines in this process and in others, and direct SQL on their databases."""

import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from cloud_agents.factory import open_engine
from cloud_agents.settings import Settings
from servers import Revka, server_process
from tasks import fake_agent

QUICK = {"database_poll_seconds": 0.05, "takeover_seconds": 5}


def engine_on(url, agent, **settings):
    return open_engine(agent, Settings(database_url=url, **QUICK | settings))


def sql(url, statement):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=30)) as db, db:
            return db.execute(statement).fetchall()
    import psycopg

    with psycopg.connect(url, options="-c search_path=public,dbos") as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else []


def instances(stack, count, agent_id="coder", *, fake=None, **settings):
    """Servers that start together, each with a `.revka`. With a fake agent, they serve that."""
    env = {name.upper(): str(value) for name, value in settings.items()}
    command = fake and [sys.executable, fake_agent.__file__, fake.folder, agent_id]

    def start(_):
        server = stack.enter_context(server_process(agent_id, env, command=command))
        server.revka = Revka(server.url)
        return server

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(start, range(count)))


def state_of(task):
    return task["status"]["state"]
