"""Private package registries, behind a password."""

import base64
import io
import json
import tarfile
import zipfile

from standins.loopback import Response, StandIn


class PackageIndex(StandIn):
    """PEP 503. Has every package, in the given versions. Each is one module, with a `VERSION`."""

    password = "s3cret,with=signs=="

    def __init__(self, *versions):
        self.versions = versions
        self.downloads = []

    @property
    def address(self):
        return self.url.replace("//", f"//reader:{self.password}@") + "/simple"

    def handle(self, request):
        expected = base64.b64encode(f"reader:{self.password}".encode()).decode()
        if request.headers.get("Authorization") != f"Basic {expected}":
            return Response(status=401, headers={"WWW-Authenticate": "Basic"})
        return self.serve(request)

    def serve(self, request):
        _, folder, name, *_ = request.path.split("/")
        if folder == "simple":
            wheels = [f"{name}-{version}-py3-none-any.whl" for version in self.versions]
            page = "".join(
                f'<a href="/files/{w}" data-core-metadata="true">{w}</a>' for w in wheels
            )
            return Response(page.encode(), headers={"Content-Type": "text/html"})
        if name.endswith(".metadata"):
            return Response(_metadata(*name.split("-")[:2]).encode())
        self.downloads.append(name)
        return Response(_wheel(*name.split("-")[:2]))


class NpmRegistry(PackageIndex):
    """Has one package, `alpha`, whose install script leaves a file."""

    password = "s3cret-word"

    def handle(self, request):
        if not request.path.endswith(".tgz"):
            return super().handle(request)
        # Open, since npm sends the password of a registry's URL for its pages alone.
        self.downloads.append("alpha")
        data, member = io.BytesIO(), tarfile.TarInfo("package/package.json")
        member.size = len(text := json.dumps(self.manifest(request.path.split("/")[-2])).encode())
        with tarfile.open(fileobj=data, mode="w:gz") as archive:
            archive.addfile(member, io.BytesIO(text))
        return Response(data.getvalue())

    def serve(self, request):
        versions = {version: self.manifest(version) for version in self.versions}
        return Response({"name": "alpha", "versions": versions})

    def manifest(self, version):
        return {
            "name": "alpha",
            "version": version,
            "scripts": {"postinstall": f"echo built {version} >built"},
            "dist": {"tarball": f"{self.url}/files/{version}/alpha.tgz"},
        }


def _metadata(name, version):
    return f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"


def _wheel(name, version):
    info, data = f"{name}-{version}.dist-info", io.BytesIO()
    files = {
        f"{name}.py": f"VERSION = {version!r}\n",
        f"{info}/METADATA": _metadata(name, version),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(data, "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    return data.getvalue()
