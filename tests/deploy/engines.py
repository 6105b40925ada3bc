"""Two ways to build the Dockerfile and start what it makes: Docker, and buildah where there is no engine."""

import json
import os
import shutil
import subprocess
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
WORK = ROOT / "build/image"


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def _options(env, models, mount_at):
    mount = ["--volume", f"{models}:{mount_at}:ro"] if models else []
    return [*mount, *(f"--env={name}={value}" for name, value in env.items())]


class DockerImage:
    def __init__(self, target, options):
        self._tag = f"rawserve-test:{target or 'default'}"
        subprocess.run(
            ["docker", "build", *options, *([f"--target={target}"] if target else []), "-t", self._tag, ROOT],
            check=True,
        )
        (details,) = json.loads(output("docker", "image", "inspect", self._tag))
        self.config, self.size = details["Config"], f"{details['Size'] / 1e6:.0f} MB"

    def command(self, program, env, models=None, mount_at="/models", arguments=()):
        """Runs `program`, or if that is None the entry point with `arguments`, on the host's network."""
        name = f"rawserve-test-{uuid.uuid4().hex}"
        run = ["docker", "run", "--rm", "--name", name, "--network=host", "--read-only", "--tmpfs=/tmp"]
        image = [f"--entrypoint={program[0]}", self._tag, *program[1:]] if program else [self._tag, *arguments]
        return [*run, "--cap-drop=ALL", *_options(env, models, mount_at), *image]

    def signal(self, process, number):
        name = process.args[process.args.index("--name") + 1]
        subprocess.run(["docker", "kill", f"--signal={number}", name], capture_output=True)

    def remove(self):
        output("docker", "rmi", self._tag)


class BuildahImage:
    """Needs no daemon and no image registry: the base is a Debian made by debootstrap, kept for the next run."""

    BUILDAH = ("buildah", f"--root={WORK}/storage", f"--runroot={WORK}/run", "--storage-driver=vfs")

    def __init__(self, target, options):
        self._tag = f"localhost/rawserve-test:{target or 'default'}"
        build = ["bud", "--isolation=chroot", "--format=docker", "--pull-never", f"--build-arg=BASE={self._base()}"]
        # The host's certificates let pip and cargo through a proxy that the host trusts.
        build += ["--volume=/etc/ssl/certs:/etc/ssl/certs:ro", *([f"--target={target}"] if target else [])]
        subprocess.run([*self.BUILDAH, *build, *options, "-t", self._tag, ROOT], check=True)
        self.config = json.loads(output(*self.BUILDAH, "inspect", "--type=image", self._tag))["Docker"]["config"]
        self.size = output(*self.BUILDAH, "images", "--format={{.Size}}", self._tag)
        self._container = output(*self.BUILDAH, "from", "--pull-never", self._tag)

    def _base(self):
        tag, folder = "localhost/rawserve-base", WORK / "base"
        if tag not in output(*self.BUILDAH, "images", "--format={{.Name}}").split():
            # debootstrap removes its own folder last.
            if not folder.exists() or (folder / "debootstrap").exists():
                shutil.rmtree(folder, ignore_errors=True)
                packages = "--include=python3,python3-venv,ca-certificates"
                output("debootstrap", "--variant=minbase", packages, "bookworm", folder)
            # As in the default base. Debian 12's recent Rust is among its security updates.
            mirror = (folder / "etc/apt/sources.list").read_text().split()[1]
            (folder / "etc/apt/sources.list.d/security.list").write_text(
                f"deb {mirror}-security bookworm-security main\n"
            )
            output("chroot", folder, "apt-get", "clean")
            container = output(*self.BUILDAH, "from", "scratch")
            output(*self.BUILDAH, "add", container, folder, "/")
            output(*self.BUILDAH, "config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", container)
            output(*self.BUILDAH, "commit", "--format=docker", "--rm", container, tag)
            shutil.rmtree(folder)
        return tag

    def command(self, program, env, models=None, mount_at="/models", arguments=()):
        run = [*self.BUILDAH, "run", "--isolation=chroot", *_options(env, models, mount_at), self._container]
        return [*run, "--", *(program or self.config["Entrypoint"]), *arguments]

    def signal(self, process, number):
        """As an engine does, to the entry point alone: the first descendant that is not buildah."""
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                if "buildah" not in child.cmdline()[0]:
                    child.send_signal(number)
                    return

    def remove(self):
        output(*self.BUILDAH, "rm", self._container)
        output(*self.BUILDAH, "rmi", self._tag)


def _engine():
    if name := os.environ.get("IMAGE_ENGINE"):
        return {"docker": DockerImage, "buildah": BuildahImage}[name]
    if shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0:
        return DockerImage
    if shutil.which("buildah") and shutil.which("debootstrap") and os.geteuid() == 0:
        return BuildahImage
    pytest.fail("needs a Docker engine, or root with buildah and debootstrap on PATH", pytrace=False)


@contextmanager
def built(target=None, *options):
    image = _engine()(target, options)
    print(f"\nThe {target or 'default'} image is {image.size}.")
    try:
        yield image
    finally:
        image.remove()
