"""The console's pages when there is much to show."""

import time
from statistics import median
from tempfile import TemporaryDirectory

from figures import Figure

from server.console.pages import Visitor, console_server

EVENTS = 5000
ROUNDS = 21


def long_transcript():
    with (
        TemporaryDirectory() as folder,
        console_server(database_url=f"sqlite:///{folder}/tasks.db") as url,
        Visitor(url) as visitor,
    ):
        long, short = (f"{visitor.run('acme/long', n)}?tab=transcript" for n in (EVENTS, 200))
        path, counts = long, []
        while path:
            page = visitor.open(path)
            counts.append(page.reply.text.count('id="event-'))
            path = page.link("Later")
        assert sum(counts) == EVENTS, counts

        def milliseconds(path):
            started = time.perf_counter()
            visitor.get(path).raise_for_status()
            return (time.perf_counter() - started) * 1000

        rounds = [[*map(milliseconds, (f"{long}&page=latest", short))] for _ in range(ROUNDS)]
    large, small = map(median, zip(*rounds, strict=True))
    measure = "Events on a console's page of a 5,000-event transcript"
    yield Figure(measure, max(counts), "at most", 200, basis=f"{len(counts)} pages")
    measure = "Its last page, against a transcript of 200 events"
    yield Figure(measure, large / small, "at most", 2, "times", f"{large:.1f} ms, {small:.1f} ms")
