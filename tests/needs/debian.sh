#!/usr/bin/env bash
# debian.sh FOLDER LIST: unpacks Debian packages in FOLDER/root, with a launcher for each program in FOLDER/bin.
#
# What the system has installed plays no part. A program looks for its data and helpers beside itself, and
# needs the very version of them that it was built with, so half a set from here and half from the system
# doesn't work.
set -euo pipefail
root=$1/root bin=$1/bin
list=$(grep -v '^#' "$2")
mkdir -p "$bin"
mapfile -t packages < <(cut -d' ' -f1 <<<"$list")
# shellcheck source=/dev/null
release=$(. /etc/os-release && echo "$VERSION_CODENAME")
# Only the C library stays the system's, since it must match the dynamic loader that the kernel starts.
LEFT_OUT=libc6 "$(dirname "$0")/unpack.sh" "$root" "$(dpkg --print-architecture)" "$release" "${packages[@]}"

libraries=$(printf '%s:' "$root"/{,usr/}lib/*-linux-gnu "$root"/usr/lib/*-linux-gnu/{systemd,pulseaudio})
folders=("$root"/usr/lib/{chromium,postgresql/*/bin} "$root"/{,usr/}{bin,sbin} "$root/lib/systemd")

# Where a program has the system's path to its data built in, these variables lead it to the unpacked data.
data_variables() {
    case $1 in
        file) echo "MAGIC='$root/usr/lib/file/magic.mgc'" ;;
        git) echo "GIT_EXEC_PATH='$root/usr/lib/git-core' GIT_TEMPLATE_DIR='$root/usr/share/git-core/templates'" ;;
    esac
}

cut --only-delimited -d' ' -f2- <<<"$list" | tr ' ' '\n' | while read -r name; do
    program=$(PATH=$(printf '%s:' "${folders[@]}") type -P "$name") || {
        echo "No package in $2 has the program $name." >&2 && exit 1
    }
    cat >"$bin/$name" <<EOF
#!/bin/sh
export LD_LIBRARY_PATH='${libraries%:}' $(data_variables "$name")
exec '$program' "\$@"
EOF
    chmod 755 "$bin/$name"
done
