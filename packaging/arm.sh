#!/usr/bin/env bash
# packaging/arm.sh FOLDER PIP...: make FOLDER/bin/python, Debian's Python for 64-bit Arm under qemu,
# with Lionet's dependencies and pytest. It needs Debian and its qemu-user package, but not root.
set -euo pipefail
root=$(realpath -m "$1")
shift
qemu=$(command -v qemu-aarch64) || { echo 'Run `apt install qemu-user` first.' >&2; exit 1; }
rm -rf "$root"
mkdir -p "$root"/apt/{lists,archives}/partial "$root/bin"

apt=(apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDebug::NoLocking=1
     -oDir::State="$root/apt" -oDir::State::status=/dev/null -oDir::Cache="$root/apt")
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
for package in "$root"/apt/archives/*.deb; do dpkg --extract "$package" "$root/system"; done

# LLVM learns the processor from this file, and qemu before 8.1 would show it the host's.
mkdir -p "$root/system/proc"
cat >"$root/system/proc/cpuinfo" <<END
processor	: 0
Features	: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp
CPU implementer	: 0x41
CPU part	: 0xd0c
END

# This script is `sys.executable`, so that a test's child processes are emulated too.
cat >"$root/bin/python" <<END
#!/bin/sh
export PYTHONHOME='$root/system/usr'
exec '$qemu' -cpu neoverse-n1 -L '$root/system' -0 "\$0" '$root/system/usr/bin/python3' "\$@"
END
chmod +x "$root/bin/python"

version=$(basename "$(readlink "$root/system/usr/bin/python3")")
site=$root/system/usr/lib/python3/dist-packages
platforms=(--platform={manylinux2014,manylinux_2_{17,24,26,27,28}}_aarch64)
"$@" install --quiet --target "$site" --only-binary=:all: --python-version "${version#python}" \
  "${platforms[@]}" . hypothesis pytest
rm -r "$site/singa"
realpath src >"$site/lionet.pth"
