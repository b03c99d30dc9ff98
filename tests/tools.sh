# shellcheck shell=bash
# Source this to install what the tests need, once, and put it on PATH.
#
# Everything is unpacked under one folder, without root: no package script runs and no service is
# registered. The folder is outside the checkout because tests run servers under other accounts.

tests=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export BROKER_TEST_TOOLS=${BROKER_TEST_TOOLS:-/var/tmp/broker-test-tools-$(id -u)}
tools=$BROKER_TEST_TOOLS
export PATH=$tools/conda/bin:$PATH:/usr/sbin:/sbin:$tools/debian/usr/bin:$tools/debian/usr/sbin:$tools/debian/bin

# once STEP FILE: runs install_STEP unless it has already run with FILE as it is now.
once() {
    local stamp
    stamp=$tools/stamps/$1-$(cksum <"$2" | cut -d' ' -f1)
    [ -e "$stamp" ] && return
    echo "Installing the tests' $1 packages in $tools" >&2
    (umask 022 && flock 9 && "install_$1" "$2" && touch "$stamp") 9>"$tools/lock" >&2
}

install_rattler() {
    PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --upgrade --target "$tools/rattler" -r "$1" ||
        { echo "The tests need python3, 3.10 or later, with pip." >&2 && return 1; }
}

# conda_env [--no-deps] FOLDER FILE
conda_env() {
    PYTHONPATH=$tools/rattler python3 "$tests/needs/conda.py" --cache "$tools/conda-cache" "$@"
}

install_conda() { conda_env "$tools/conda" "$1"; }

install_python() { "$tools/conda/bin/python" -m pip install --quiet --root-user-action=ignore -r "$1"; }

install_node() {
    mkdir -p "$tools/node" && cp "$1" "$tools/node/" &&
        npm install --prefix "$tools/node" --no-audit --no-fund --no-package-lock --loglevel=error
}

# Downloads only what the system lacks.
install_debian() {
    local apt=(apt-get -qq -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)"
        -o "Dir::State::Lists=$tools/apt/lists" -o "Dir::Cache=$tools/apt")
    mkdir -p "$tools"/apt/{lists,archives}/partial "$tools/debian" && "${apt[@]}" update &&
        xargs "${apt[@]}" install --download-only --no-install-recommends --no-upgrade <"$1" &&
        find "$tools/apt/archives" -name '*.deb' -exec dpkg-deb --extract {} "$tools/debian" \; -delete
}

(umask 022 && mkdir -p "$tools/stamps")
[ -O "$tools" ] || { echo "$tools is someone else's: set BROKER_TEST_TOOLS to a new folder." >&2; return 1; }
once rattler "$tests/needs/rattler.txt" &&
    once conda "$tests/needs/conda.txt" &&
    once python "$tests/needs/python.txt" &&
    once node "$tests/node/package.json" &&
    { [ "$(uname)" = Darwin ] || once debian "$tests/needs/debian.txt"; } &&
    ln -sfn "$tools/node/node_modules" "$tests/node/node_modules"
# Not `ln` last: sourced in a subshell, bash 5.2 would replace the shell with it.
return
