import hashlib
import io
import tarfile

import pytest

from cloud_agents.evaluation.releases import ReleaseError, unpack_release
from standins.loopback import Response, StandIn


class Index(StandIn):
    """A simple index with one project, `tiny`."""

    def __init__(self):
        self.requests = 0
        self.publish({"tiny-1.0/tiny.py": b"x = 1\n"})

    def publish(self, files):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
        self.archive = buffer.getvalue()
        self.digest = hashlib.sha256(self.archive).hexdigest()

    def handle(self, request):
        self.requests += 1
        if request.path == "/simple/tiny/":
            link = f'<a href="/tiny-1.0.tar.gz#sha256={self.digest}">tiny-1.0.tar.gz</a>'
            return Response(link.encode(), headers={"Content-Type": "text/html"})
        return Response(self.archive, 200 if request.path == "/tiny-1.0.tar.gz" else 404)


@pytest.fixture
def index(tmp_path, monkeypatch):
    with Index() as stand_in:
        monkeypatch.delenv("UV_DEFAULT_INDEX", raising=False)
        monkeypatch.delenv("UV_INDEX_URL", raising=False)
        monkeypatch.setenv("PIP_INDEX_URL", f"http://ann:hunter2@127.0.0.1:{stand_in.port}/simple")
        monkeypatch.setenv("CACHE_DIR", str(tmp_path / "cache"))
        yield stand_in


async def test_a_release_comes_from_the_users_index_once(index, tmp_path):
    for folder in ("first", "second"):
        await unpack_release("pypi:tiny==1.0", tmp_path / folder)
        assert (tmp_path / folder / "tiny.py").read_text() == "x = 1\n"
    assert index.requests == 2  # the page and the file


async def test_a_release_writes_nothing_outside_its_folder_and_no_git_folder(index, tmp_path):
    index.publish({"tiny-1.0/.git/config": b"", "tiny-1.0/../escaped": b""})
    with pytest.raises(ReleaseError, match="cannot unpack"):
        await unpack_release("pypi:tiny==1.0", tmp_path / "into")
    assert not (tmp_path / "escaped").exists()
    assert not (tmp_path / "into/.git").exists()


async def test_a_download_that_differs_from_its_digest_is_not_kept(index, tmp_path):
    index.archive += b"more"
    with pytest.raises(ReleaseError, match="DigestMismatch"):
        await unpack_release("pypi:tiny==1.0", tmp_path / "into")
    assert not list((tmp_path / "cache/releases").iterdir())


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("tiny", "is not a release"),
        ("npm:--help@1", "is not a release"),
        ("pypi:tiny==2", "no source tarball of tiny 2"),
        ("pypi:other==1", "cannot download other 1"),
    ],
)
async def test_an_unavailable_release_is_named(index, tmp_path, spec, message):
    with pytest.raises(ReleaseError, match=message) as refusal:
        await unpack_release(spec, tmp_path)
    assert "hunter2" not in str(refusal.value)
