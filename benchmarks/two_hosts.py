"""Run `singa train` across two test hosts, and count the bytes on the wire between them.

    python two_hosts.py [OPTIONS OF singa train]

Needs Linux, root, iproute2, util-linux and the `mpi` extra. Each host is a network namespace that
this script makes, with one link to the other and no route anywhere else. They end with the script.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

ADDRESSES = "192.0.2.1", "192.0.2.2"
LINK = "wire"
NAMESPACES = "--net", "--uts", "--mount"
MOST_SECONDS = 1800
# The hosts share a kernel, so MPI has to be told not to use shared memory.
OVER_TCP = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": LINK, "FI_PROVIDER": "tcp"}


@contextmanager
def host():
    """Yields the number of a process that holds new namespaces for as long as its input is open."""
    hold = "mount -t sysfs sysfs /sys && echo && exec cat"  # MPI looks for the link in /sys
    command = ["unshare", *NAMESPACES, "sh", "-c", hold]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            sys.exit("Cannot make a network namespace. Run this as root.")
        yield holder.pid


def entering(holder):
    return ["nsenter", "--target", str(holder), *NAMESPACES, "--wd"]


def connect(holders):
    def ip(holder, command):
        subprocess.run([*entering(holder), "ip", *command.split()], check=True)

    ip(holders[0], f"link add {LINK} type veth peer name {LINK} netns {holders[1]}")
    for holder, address in zip(holders, ADDRESSES, strict=True):
        subprocess.run([*entering(holder), "hostname", address], check=True)
        ip(holder, f"address add {address}/30 dev {LINK}")
        ip(holder, f"link set {LINK} up")
        ip(holder, "link set lo up")


def bytes_sent(holder):
    lines = Path(f"/proc/{holder}/net/dev").read_text().replace(":", " ").splitlines()
    return next(int(words[9]) for words in map(str.split, lines) if words[0] == LINK)


def main(options):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        holders = [stack.enter_context(host()) for _ in ADDRESSES]
        connect(holders)
        shell = folder / "remote-shell"  # in place of ssh; only the second host is remote
        shell.write_text(f'#!/bin/sh\nshift\nexec {" ".join(entering(holders[1]))} sh -c "$*"\n')
        shell.chmod(0o700)
        mpiexec = [Path(sysconfig.get_path("scripts"), "mpiexec"), "-hosts", ",".join(ADDRESSES)]
        mpiexec += ["-launcher", "rsh", "-launcher-exec", shell, "-iface", LINK, "-n", "2"]
        train = [sys.executable, "-m", "singa", "train", "--out", folder / "run", "--threads", "1"]
        settings = os.environ | OVER_TCP | {"MPIEXEC_TIMEOUT": str(MOST_SECONDS)}
        command = [*entering(holders[0]), *mpiexec, *train, *options]
        status = subprocess.run(command, env=settings, check=False).returncode
        for holder, address in zip(holders, ADDRESSES, strict=True):
            print(f"{address} sent {bytes_sent(holder):,} bytes over its link")
        return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
