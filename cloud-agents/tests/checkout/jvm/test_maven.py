"""Real Maven, in the sandbox, against a mirror on loopback."""

import io
import zipfile

import pytest

from checkout.jvm import builds
from checkout.jvm.builds import CALC, CALC_TEST, CART_TEST, calc, dependency, junit_class
from checkout.testbeds import opened
from cloud_agents.checkout.toolchains import TOOLCHAINS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

JUPITER = "org.junit.jupiter.api.Test"
WRAPPER = ".mvn/wrapper/maven-wrapper.properties"
ADDS, BROKEN = f"{CALC_TEST}::CalcTest::adds", f"{CALC_TEST}::CalcTest::broken"
TOTALS = f"{CART_TEST}::CartTest::totals"


def pom(name, *dependencies, more=""):
    def plugin(short):
        folder = builds.DEBIAN / f"org/apache/maven/plugins/maven-{short}-plugin"
        pinned = next(folder.glob("*/*.jar")).parent.name
        return f"<plugin><artifactId>{folder.name}</artifactId><version>{pinned}</version></plugin>"

    return (
        '<project xmlns="http://maven.apache.org/POM/4.0.0"><modelVersion>4.0.0</modelVersion>'
        f"{builds.coordinates('shop', name, '1')}{more}<properties>"
        "<maven.compiler.source>8</maven.compiler.source>"
        "<maven.compiler.target>8</maven.compiler.target></properties>"
        f"<dependencies>{''.join(dependencies)}</dependencies><build><plugins>"
        f"{''.join(map(plugin, ['resources', 'compiler', 'surefire']))}</plugins></build></project>"
    )


JUNIT = dependency("junit", "junit", "4.x")


def one_module():
    files = {path: text for path, text in builds.sources().items() if path.startswith("core/")}
    return files | {"core/pom.xml": pom("core", JUNIT)}


@pytest.fixture
def served():
    return dict(builds.LIBRARIES)


@pytest.fixture(autouse=True)
def mirror(served, tmp_path, monkeypatch):
    builds.require("mvn")
    with builds.mirror(served) as url:
        (tmp_path / "settings.xml").write_text(
            f"<settings><mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>{url}</url></mirror>"
            "</mirrors><servers><server><id>m</id><username>me</username>"
            "<password>${env.MIRROR_PASSWORD}</password></server></servers></settings>"
        )
        monkeypatch.setenv("MAVEN_ARGS", f"-s {tmp_path}/settings.xml")
        monkeypatch.setenv("MIRROR_PASSWORD", builds.PASSWORD)
        yield url


async def test_modules_are_tested_together_and_can_be_narrowed():
    jupiter = dependency("org.junit.jupiter", "junit-jupiter-engine", "debian")
    modules = (
        "<packaging>pom</packaging><modules><module>core</module><module>app</module></modules>"
    )
    files = builds.sources(JUPITER) | {
        "pom.xml": pom("all", more=modules),
        "core/pom.xml": pom("core", JUNIT.replace("</version>", "</version><scope>test</scope>")),
        "app/pom.xml": pom("app", dependency("shop", "core", "1"), jupiter),
    }
    planted, text = TOOLCHAINS["maven"].failing_test("planted", CART_TEST, files[CART_TEST])

    async with opened(files) as testbed:
        assert testbed.setup_failure is None
        base = testbed.suite.base
        narrowed = await testbed.run({CALC: calc("return 0;"), planted: text}, [CART_TEST, planted])

    assert base.tests == {ADDS: "passed", BROKEN: "failed", TOTALS: "passed"}, base.output
    assert (base.command, base.fault, base.files[TOTALS]) == ("mvn test", None, CART_TEST)
    assert narrowed.tests == {TOTALS: "failed", f"{planted}::PlantedCartTest::planted": "failed"}


@pytest.mark.long
async def test_a_compile_error_and_an_early_exit_are_not_failed_tests():
    async with opened(one_module()) as testbed:
        uncompiled = await testbed.run({CALC_TEST: junit_class("CalcTest", a="Calc.twice(1);")})
        exited = await testbed.run({CALC: calc("System.exit(0); return 0;")})

    assert (uncompiled.tests, uncompiled.fault) == ({}, None)
    assert list(uncompiled.load_errors) == [CALC_TEST]
    assert "twice" in uncompiled.load_errors[CALC_TEST]
    assert exited.fault == "a JVM ended before its tests had finished"


@pytest.mark.long
async def test_an_added_dependency_is_fetched_and_the_password_is_not_kept():
    change = {
        "core/pom.xml": pom("core", JUNIT, dependency("org.acme", "money", "1.0")),
        CALC_TEST: junit_class("CalcTest", adds=builds.USES_LIBRARIES),
    }
    async with opened(one_module()) as testbed:
        run = await testbed.run(change)
        added = testbed.testbed.added_dependencies(await builds.tree(testbed, change))
        search = await testbed.shell(f"env | cat - ~/.m2/*.xml | grep -r {builds.PASSWORD} - ~ .")

    assert run.tests == {ADDS: "passed"}, run.output
    assert added == ["org.acme:money 1.0"]
    assert search.exit_code == 1


async def test_a_dependency_that_cannot_be_fetched_is_named():
    files = one_module() | {"core/pom.xml": pom("core", dependency("org.acme", "gone", "1.0"))}

    async with opened(files) as testbed:
        assert "settings.xml" in testbed.setup_failure
        assert "org.acme:gone:jar:1.0" in testbed.setup_failure


@pytest.mark.parametrize("published", [True, False])
async def test_the_wrappers_maven_is_used_or_else_the_installed_one(mirror, served, published):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as tool:
        tool.writestr("apache-maven-3.99.0/bin/mvn", "#!/bin/sh\necho The wrapper named me\n")
        tool.writestr("apache-maven-3.99.0/lib/maven-core-3.99.0.jar", "")
    path = "/tools/apache-maven-3.99.0-bin.zip"
    served[path] = archive.getvalue() if published else b""
    files = one_module() | {
        WRAPPER: f"distributionUrl={mirror}{path}\r\n".replace(":", "\\:"),
        ".cloud-agents.toml": '[tests]\nsetup = ""\ncommand = "cd core && mvn --version"\n',
    }

    async with opened(files) as testbed:
        output = testbed.suite.base.output
        version = testbed.testbed.versions(testbed.suite)["maven"]

    assert ("The wrapper named me" if published else "Apache Maven") in output
    assert version == "3.99.0" if published else "could not be downloaded" in version
