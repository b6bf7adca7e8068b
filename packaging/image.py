"""Build a target of the Dockerfile as `lionet:TARGET`, and perhaps run a command in it.

Docker does it where an engine answers. Otherwise buildah does, as root on Debian or Ubuntu, on a
base made by debootstrap: that takes no daemon and no image registry.
"""

import argparse
import ast
import os
import shutil
import ssl
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]
SUITE = "trixie"  # as in the Dockerfile's default base
CERTIFICATES = "/run/secrets/certificates"  # where the Dockerfile mounts them
PIP_NETWORK = ("index-url", "extra-index-url", "trusted-host", "proxy", "timeout", "retries")
PROXIES = [name for n in ("http_proxy", "https_proxy", "no_proxy") for name in (n, n.upper())]


def run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True)


def answer(*command: object) -> str:
    """What a command prints; nothing if it is missing or fails."""
    if not shutil.which(str(command[0])):
        return ""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    return "" if done.returncode else done.stdout.strip()


def pip_settings() -> dict[str, str]:
    """What `pip install` would use on the host, from its files and its variables."""
    listed = [
        line.split("=", 1)
        for line in answer(sys.executable, "-m", "pip", "config", "list").splitlines()
    ]
    return {
        key.removeprefix(section).removeprefix("default-"): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")  # the last one wins
        for key, value in listed
        if key.startswith(section)
    }


def secrets(folder: Path) -> list[str]:
    """Flags that lend the build the host's way to its packages, less what names a local file."""
    host = pip_settings()
    pip = {
        key: " ".join(
            word for word in host.get(key, "").split() if not word.startswith(("/", "file:"))
        )
        for key in PIP_NETWORK
    }
    apt = answer(
        "apt-config",
        "dump",
        "--no-empty",
        "Acquire::http",
        "Acquire::https",
        "Acquire::Check-Date",
        "Acquire::Check-Valid-Until",
        "Acquire::Retries",
    )
    flags = []
    if bundle := host.get("cert") or ssl.get_default_verify_paths().cafile:
        flags.append(f"--secret=id=certificates,src={bundle}")
        pip["cert"] = CERTIFICATES
        apt += f'\nAcquire::https::CAInfo "{CERTIFICATES}";'
    lines = ["[global]", *(f"{key} = {value}" for key, value in pip.items() if value)]
    for name, text in ("pip", "\n".join(lines)), ("apt", apt):
        (folder / name).write_text(text + "\n", "utf-8")
        flags.append(f"--secret=id={name},src={folder / name}")
    return flags


def with_docker(flags: list[str], tag: str, command: list[str]) -> None:
    proxies = [f"--build-arg={name}" for name in PROXIES if name in os.environ]
    run("docker", "build", *proxies, *flags, ROOT)
    if command:
        run("docker", "run", "--rm", tag, *command)


def with_buildah(flags: list[str], tag: str, command: list[str]) -> None:
    if not shutil.which("apt-get"):
        sys.exit(
            "No Docker engine answers. Start one, or use Debian or Ubuntu, where buildah does."
        )
    as_root = ["sudo", f"--preserve-env={','.join(PROXIES)}"] if os.geteuid() else []
    buildah = [*as_root, "buildah", "--storage-driver=vfs"]
    base = f"localhost/lionet-base:{SUITE}"
    if not answer(*buildah, "images", "--quiet", base):
        make_base(as_root, buildah, base)
    run(
        *buildah,
        "build",
        "--isolation=chroot",
        "--pull-never",
        f"--build-arg=BASE={base}",
        *flags,
        ROOT,
    )
    if command:
        container = f"lionet-{os.getpid()}"
        run(*buildah, "from", "--pull-never", f"--name={container}", tag)
        try:
            run(*buildah, "run", "--isolation=chroot", container, "--", *command)
        finally:
            run(*buildah, "rm", container)


def make_base(as_root: list[str], buildah: list[str], name: str) -> None:
    """A minimal Debian, from the host's own mirror if it has one."""
    apt = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-y"]
    run(*apt, "update")
    run(
        *apt,
        "install",
        "--no-install-recommends",
        "buildah",
        "debian-archive-keyring",
        "debootstrap",
    )
    mirrors = answer("apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian").split()
    mirror = [url for url in mirrors if url.startswith("http")][:1]
    container = f"lionet-base-{os.getpid()}"
    run(*buildah, "from", f"--name={container}", "scratch")
    try:
        folder = subprocess.check_output([*buildah, "mount", container], text=True).strip()
        run(*as_root, "debootstrap", "--variant=minbase", SUITE, folder, *mirror)
        run(*as_root, "chroot", folder, "apt-get", "clean")
        run(*as_root, "truncate", "--size=0", f"{folder}/etc/hostname", f"{folder}/etc/resolv.conf")
        run(*buildah, "config", "--env=PATH=/usr/sbin:/usr/bin", container)
        run(*buildah, "commit", "--quiet", container, name)
    finally:
        run(*buildah, "rm", container)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-arg", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument(
        "target", choices=["runtime-cpu", "runtime-cuda", "devel-cpu", "devel-cuda"]
    )
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    tag = f"lionet:{options.target}"
    flags = [f"--target={options.target}", f"--tag={tag}"]
    flags += [f"--build-arg={pair}" for pair in options.build_arg]
    build = with_docker if answer("docker", "info") else with_buildah
    with TemporaryDirectory() as folder:
        try:
            build([*flags, *secrets(Path(folder))], tag, options.command)
        except subprocess.CalledProcessError as error:
            sys.exit(f"`{' '.join(error.cmd)}` failed with status {error.returncode}.")


if __name__ == "__main__":
    main()
