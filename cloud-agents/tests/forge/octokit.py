"""Reads what Octokit publishes about GitHub."""

import subprocess
import tarfile


def from_npm(package, member, folder):
    command = ["npm", "pack", "--silent", package]
    packed = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    with tarfile.open(folder / packed.stdout.strip()) as archive:
        return archive.extractfile(f"package/{member}").read().decode()
