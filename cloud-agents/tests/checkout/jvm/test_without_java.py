"""What is read from a project and from the operator's settings, with nothing run."""

import pytest

from checkout.testbeds import detected
from cloud_agents.checkout.toolchains import TOOLCHAINS
from cloud_agents.errors import AgentError
from cloud_agents.sandbox.registries import read_registries
from repos import write_files

TEST = "src/test/java/CalcTest.java"


def commands(folder, files):
    return {p.name: [recipe.command for recipe in p.recipes] for p in detected(folder, files)}


def test_a_build_and_its_modules_are_one_project(tmp_path):
    files = {
        "api/pom.xml": "\ufeff<project>\r\n<modules><module>a</module></modules></project>",
        "api/a/pom.xml": "<project/>",
        f"api/a/{TEST}": "",
        "jobs/settings.gradle.kts": 'include("b")',
        "jobs/b/build.gradle.kts": "",
        f"jobs/b/{TEST}": "",
        "examples/pom.xml": "<project/>",
    }

    assert commands(tmp_path, files) == {
        "maven in api": ["mvn test", "mvn package"],
        "gradle in jobs": ["gradle test"],
    }


def test_a_folder_with_both_builds_is_tested_once(tmp_path):
    files = {"pom.xml": "<project/>", "build.gradle": "", TEST: ""}

    assert commands(tmp_path, files) == {"maven": ["mvn test", "gradle test"]}


@pytest.mark.parametrize(
    ("command", "toolchain"), [("./mvnw verify", "maven"), ("./gradlew check", "gradle")]
)
def test_a_configured_command_gets_the_tool_that_it_calls(tmp_path, command, toolchain):
    files = {"pom.xml": "<project/>", ".cloud-agents.toml": f'[tests]\ncommand = "{command}"'}

    (project,) = detected(tmp_path, files)

    assert toolchain in {install.toolchain for install in project.recipes[0].installs}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (TEST, True),
        ("src/test/kotlin/CalcSpec.kt", True),
        ("src/test/java/TestCalc.java", True),
        ("src/test/java/Helper.java", False),
        ("src/main/java/LoadTest.java", False),
        ("src/test/resources/SampleTest.java", False),
    ],
)
def test_test_files_are_told_from_code(path, expected):
    assert TOOLCHAINS["maven"].is_test_file(path) == expected


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        ("<properties><skipTests>true</skipTests></properties>", True),
        ("<plugin><artifactId>maven-surefire-plugin</artifactId><configuration/></plugin>", True),
        ("<dependencies><dependency><scope>test</scope></dependency></dependencies>", False),
        ("<modules><module>new</module></modules>", False),
    ],
)
def test_only_some_edits_of_a_pom_change_how_tests_run(added, expected):
    after = f"<project>{added}</project>".encode()

    assert TOOLCHAINS["maven"].changes_test_config("pom.xml", b"<project/>", after) == expected


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        ("test { exclude '**/CalcTest*' }", True),
        ("test.ignoreFailures = true", True),
        ("dependencies { testImplementation 'a:b:1' }", False),
    ],
)
def test_only_some_edits_of_a_gradle_script_change_how_tests_run(added, expected):
    assert TOOLCHAINS["gradle"].changes_test_config("build.gradle", b"", added.encode()) == expected


def test_only_set_up_gets_the_mirrors_and_never_the_forges_token(tmp_path):
    settings = (
        "\ufeff<settings><mirror><url>https://mirror.invalid:8443/m</url></mirror>\r\n"
        "<password>${env.MIRROR_PASSWORD}</password><password>${env.GITHUB_TOKEN}</password></settings>"
    )
    properties = "systemProp.https.proxyPort=3128\r\nrepoToken = gradle-secret\r\n"
    write_files(tmp_path, {".m2/settings.xml": settings, ".gradle/gradle.properties": properties})
    environ = {"HOME": str(tmp_path), "MIRROR_PASSWORD": "maven-secret", "GITHUB_TOKEN": "forge"}

    registries = read_registries(environ)

    assert registries.ports >= {8443, 3128}
    assert {"maven-secret", "gradle-secret"} <= set(registries.secrets)
    assert tmp_path / ".m2/settings.xml" in registries.setup.files
    assert registries.setup.env["MIRROR_PASSWORD"] == "maven-secret"
    assert "GITHUB_TOKEN" not in registries.setup.env
    assert "MIRROR_PASSWORD" not in registries.public.env
    assert not any(path.is_relative_to(tmp_path) for path in registries.public.files)


def test_settings_that_are_not_xml_are_named(tmp_path):
    write_files(tmp_path, {".m2/settings.xml": "<settings>"})

    with pytest.raises(AgentError, match=r"settings\.xml is not valid XML"):
        read_registries({"HOME": str(tmp_path)})
