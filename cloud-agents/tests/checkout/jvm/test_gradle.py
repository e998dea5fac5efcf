"""Real Gradle, in the sandbox, against a mirror on loopback."""

import pytest

from checkout.jvm import builds
from checkout.jvm.builds import CALC, CALC_TEST, CART_TEST, calc, junit_class
from checkout.testbeds import opened
from cloud_agents.checkout.toolchains import TOOLCHAINS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ADDS, BROKEN = f"{CALC_TEST}::CalcTest::adds", f"{CALC_TEST}::CalcTest::broken"
TOTALS = f"{CART_TEST}::CartTest::totals"
BUILD = """\
subprojects {
    apply plugin: 'java'
    dependencies { testImplementation 'junit:junit:4.x' }
}
project(':app') { dependencies { implementation project(':core') } }
"""
FILES = builds.sources() | {"settings.gradle": "include 'core', 'app'\n", "build.gradle": BUILD}


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    builds.require("gradle")
    with builds.mirror(builds.LIBRARIES) as url:
        (tmp_path / "gradle.properties").write_text(f"mirrorPassword={builds.PASSWORD}\n")
        (tmp_path / "init.gradle").write_text(
            "allprojects { project -> repositories.maven { repository ->\n"
            f"  repository.url = '{url}'\n"
            "  if (repository.hasProperty('allowInsecureProtocol')) allowInsecureProtocol = true\n"
            "  credentials { username = 'me'; password = project.mirrorPassword }\n"
            "} }\n"
        )
        monkeypatch.setenv("GRADLE_USER_HOME", str(tmp_path))
        monkeypatch.delenv("GRADLE_OFFLINE", raising=False)
        yield url


@pytest.mark.long
async def test_subprojects_are_tested_narrowed_and_given_added_dependencies(mirror):
    wrapper = {"gradle/wrapper/gradle-wrapper.properties": f"distributionUrl={mirror}/tools/g.zip"}
    planted, text = TOOLCHAINS["gradle"].failing_test("planted", CART_TEST, FILES[CART_TEST])
    change = {
        "build.gradle": BUILD.replace(
            "'junit:junit:4.x'", "'junit:junit:4.x', 'org.acme:money:1.0'"
        ),
        CART_TEST: junit_class("CartTest", totals=builds.USES_LIBRARIES),
        planted: text,
    }

    async with opened(FILES | wrapper) as testbed:
        assert testbed.setup_failure is None
        base = testbed.suite.base
        assert base.tests == {ADDS: "passed", BROKEN: "failed", TOTALS: "passed"}, base.output
        assert (base.command, base.fault, base.files[TOTALS]) == ("gradle test", None, CART_TEST)
        assert "could not be downloaded" in testbed.testbed.versions(testbed.suite)["gradle"]

        run = await testbed.run(change, [CART_TEST, planted])
        expected = {TOTALS: "passed", f"{planted}::PlantedCartTest::planted": "failed"}
        assert run.tests == expected, run.output
        assert testbed.testbed.added_dependencies(await builds.tree(testbed, change)) == [
            "org.acme:money 1.0"
        ]
        search = f'env | grep -r {builds.PASSWORD} - ~ . "$GRADLE_USER_HOME"'
        assert (await testbed.shell(search)).exit_code == 1

        exits = calc("System.exit(0); return 0;")
        run = await testbed.run({CALC: exits, CART_TEST: junit_class("CartTest", a="twice();")})
        assert list(run.load_errors) == [CART_TEST], run.output
        # Gradle 4 sees no error in that exit. The tests are then missing, which the gate reports.
        assert "passed" not in run.tests.values(), run.output


async def test_a_dependency_that_cannot_be_fetched_is_named():
    files = FILES | {"build.gradle": BUILD.replace("junit:junit:4.x", "org.acme:gone:1.0")}

    async with opened(files) as testbed:
        assert "init.gradle" in testbed.setup_failure
        assert "org.acme:gone:1.0" in testbed.setup_failure
