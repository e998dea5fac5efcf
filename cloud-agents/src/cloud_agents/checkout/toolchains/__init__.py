"""The languages that the checkout knows. A new one is a module here, and an entry in this list."""

from cloud_agents.checkout.toolchain import Toolchain
from cloud_agents.checkout.toolchains.cargo.toolchain import Cargo
from cloud_agents.checkout.toolchains.go import Go
from cloud_agents.checkout.toolchains.jvm.gradle import Gradle
from cloud_agents.checkout.toolchains.jvm.maven import Maven
from cloud_agents.checkout.toolchains.native.cmake import CMake
from cloud_agents.checkout.toolchains.native.make import Make
from cloud_agents.checkout.toolchains.node.toolchain import Node
from cloud_agents.checkout.toolchains.python.toolchain import Python

FALLBACK: Toolchain = Make()
"""Its commands are tried after those of a project in the same folder."""

TOOLCHAINS: dict[str, Toolchain] = {
    toolchain.name: toolchain
    for toolchain in (
        Python(),
        Node(),
        Go(),
        Maven(),
        Gradle(),
        Cargo(),
        CMake(),
        FALLBACK,
    )
}
