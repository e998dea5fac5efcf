"""What people do to issues and pull requests, and the trace that it leaves."""

import time
from dataclasses import dataclass

MAINTAINER = "maintainer"


@dataclass
class Event:
    id: int
    kind: str
    actor: str
    created_at: float
    subject: object = None
    """The label, the assignee, the old and new title, or the review that was dismissed."""


class Activity:
    """Part of `Repo`. An item is given as itself or by number."""

    _ahead = 0

    def now(self):
        return time.time() + self._ahead

    def advance_clock(self, seconds=2):
        """GitHub's times are whole seconds: call this between steps whose order matters."""
        self._ahead += seconds

    def touch(self, item):
        item.updated_at = self.now()
        return item.updated_at

    def _record(self, item, kind, by, subject=None):
        item.events.append(Event(next(self._ids), kind, by, self.touch(item), subject))

    def _set_member(self, number, field, kind, name, by):
        with self.lock:
            item, wanted = self.item(number), not kind.startswith("un")
            names = getattr(item, field)
            if (name in names) != wanted:
                (names.append if wanted else names.remove)(name)
                self._record(item, kind, by, name)

    def label(self, number, name, by=MAINTAINER):
        self._set_member(number, "labels", "labeled", name, by)

    def unlabel(self, number, name, by=MAINTAINER):
        self._set_member(number, "labels", "unlabeled", name, by)

    def assign(self, number, login, by=MAINTAINER):
        self._set_member(number, "assignees", "assigned", login, by)

    def unassign(self, number, login, by=MAINTAINER):
        self._set_member(number, "assignees", "unassigned", login, by)

    def close(self, number, by=MAINTAINER):
        self.edit(number, state="closed", by=by)

    def reopen(self, number, by=MAINTAINER):
        self.edit(number, state="open", by=by)

    def edit(self, number, *, title=None, body=None, state=None, by=MAINTAINER):
        with self.lock:
            item = self.item(number)
            if title not in (None, item.title):
                self._record(item, "renamed", by, (item.title, title))
                item.title = title
            if body not in (None, item.body):
                self.edit_comment(item, item, body, by)
            if state not in (None, item.state):
                self._record(item, "reopened" if state == "open" else "closed", by)
                item.state = state

    def edit_comment(self, number, post, body, by=None):
        """A comment, an inline comment or a review. By its author, unless `by` is given."""
        with self.lock:
            post.body = body
            post.edits.append((by or post.author, self.touch(self.item(number))))

    def dismiss(self, number, review, by=MAINTAINER):
        with self.lock:
            self._record(self.item(number), "review_dismissed", by, (review.id, review.state))
            review.state = "DISMISSED"

    def posts(self):
        """Every comment, inline comment and review, each with its item."""
        for item in (self.issues | self.pulls).values():
            for name in ("comments", "review_comments", "reviews"):
                yield from ((item, post) for post in getattr(item, name, ()))
