# shellcheck shell=bash
# Source this to install what the tests need, once, and put it on PATH.
#
# Everything is unpacked under BROKER_TEST_TOOLS, without root: no package script runs and no service is
# registered. That folder is outside the checkout because tests run servers under other accounts.

tests=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
needs=$tests/needs
shelf=${BROKER_TEST_TOOLS:-/var/tmp/broker-test-tools-$(id -u)}

# digest FILE...: a number that changes with their content.
digest() { cat "$@" | cksum | cut -d' ' -f1; }

# What is installed is never changed, so checkouts of different commits can run their tests at the same
# time. Other versions go in another folder, which is named after the files that choose them.
tools=$shelf/$(digest "$needs"/{conda.lock,python.lock,debian.txt,debian.sh,unpack.sh} "$tests/node/package-lock.json")
export BROKER_TEST_INSTALLED=$tools
export PATH=$tools/conda/bin:$PATH:/usr/sbin:/sbin

# once FOLDER INSTALLER [ARGUMENT...]: has `INSTALLER FOLDER ARGUMENT...` fill a folder, unless it has before.
once() {
    local folder=$1 installer=$2
    shift 2
    [ -e "$folder.done" ] || (
        umask 022
        flock 9 || exit
        # Whoever held the lock may have been installing the same.
        [ -e "$folder.done" ] && exit
        echo "Installing $folder"
        rm -rf "$folder" && mkdir -p "$folder" && "$installer" "$folder" "$@" && touch "$folder.done"
    ) 9>"$shelf/lock" >&2
}

# pip_install PYTHON LOCK [OPTION...]
pip_install() {
    PIP_ROOT_USER_ACTION=ignore "$1" -m pip install --quiet --no-deps --require-hashes -r "$2" "${@:3}"
}

# The library that installs conda packages. It runs on the system's Python.
rattler=$shelf/rattler-$(digest "$needs/rattler.lock")
install_rattler() {
    pip_install python3 "$needs/rattler.lock" --target "$1" ||
        { echo "The tests need python3, 3.10 or later, with pip." && return 1; }
}

conda_py() { PYTHONPATH=$rattler python3 "$needs/conda.py" --cache "$shelf/conda-cache" "$@"; }

# install_conda FOLDER LOCK
install_conda() { conda_py install "$2" "$1"; }

install_python_and_node() {
    install_conda "$1" "$needs/conda.lock" && pip_install "$1/bin/python" "$needs/python.lock"
}

# install_npm_packages FOLDER SOURCE
install_npm_packages() {
    cp "$2"/package{,-lock}.json "$1" &&
        npm ci --prefix "$1" --ignore-scripts --no-audit --no-fund --loglevel=error
}

# install_on_demand FOLDER: the npm packages of a folder under tests, which its tests ask for.
install_on_demand() {
    local folder
    folder=$shelf/$(basename "$1")-$(digest "$tests/$1/package-lock.json")
    once "$folder" install_npm_packages "$tests/$1" && echo "$folder"
}

# install_debian NAME: the Debian packages of tests/needs/NAME.txt, which only some tests use.
install_debian() {
    local folder
    folder=$shelf/$1-$(digest "$needs"/{"$1.txt",debian.sh,unpack.sh})
    once "$folder" "$needs/debian.sh" "$needs/$1.txt" && echo "$folder"
}

# install_cross_rust: Rust with its library's source, from which it can build for any target.
install_cross_rust() {
    local folder
    folder=$shelf/cross-$(digest "$needs/cross.lock")
    once "$folder" install_conda "$needs/cross.lock" && echo "$folder"
}

# install_guest ARCHITECTURE KERNEL_RELEASE: a Debian system for QEMU to boot.
install_guest() {
    local folder emulator
    emulator=$(install_debian emulator) || return
    folder=$shelf/guest-$1-$2-$(find "$needs"/{guest*,unpack.sh} -type f | sort | xargs cat | digest -)
    once "$folder" "$needs/guest.sh" "$1" "$2" "$emulator" && echo "$folder"
}

# The real MCP clients. They are large and only long tests use them.
install_clients() { install_on_demand clients; }

(umask 022 && mkdir -p "$shelf")
[ -O "$shelf" ] || { echo "$shelf is someone else's: set BROKER_TEST_TOOLS to a new folder." >&2; return 1; }
once "$rattler" install_rattler || return
once "$tools/conda" install_python_and_node || return
once "$tools/node" install_npm_packages "$tests/node" || return
[ "$(uname)" = Darwin ] || once "$tools/debian" "$needs/debian.sh" "$needs/debian.txt" || return
# For eslint, and for the scripts that the benchmarks run in place.
ln -sfn "$tools/node/node_modules" "$tests/node/node_modules" || return
