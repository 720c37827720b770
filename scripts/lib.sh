# shellcheck shell=bash
# Set-up shared by the scripts here. Source it; it moves to the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Everything that is downloaded goes here.
export PEERS_DIR="${PEERS_DIR:-$PWD/target/peers}"
mkdir -p "$PEERS_DIR"

# venv NAME REQUIREMENTS: a Python environment at $PEERS_DIR/NAME, rebuilt when the pins change.
venv() {
  local dir="$PEERS_DIR/$1"
  cmp -s "$2" "$dir/requirements.txt" && return
  python3 -m venv --clear "$dir"
  "$dir/bin/pip" install --quiet --no-compile --requirement "$2"
  cp "$2" "$dir/requirements.txt"
}

# node_packages NAME FOLDER: FOLDER's locked packages at $PEERS_DIR/NAME/node_modules.
node_packages() {
  local dir="$PEERS_DIR/$1"
  cmp -s "$2/package-lock.json" "$dir/installed.json" && return
  mkdir -p "$dir"
  cp "$2/package.json" "$2/package-lock.json" "$dir"
  npm ci --prefix "$dir" --no-audit --no-fund --loglevel error
  cp "$2/package-lock.json" "$dir/installed.json"
}

# conda_tools NAME SPEC...: conda-forge programs at $PEERS_DIR/NAME/bin.
conda_tools() {
  local dir="$PEERS_DIR/$1"
  shift
  echo "$*" | cmp -s - "$dir/specs.txt" && return
  rm -rf "$dir"
  micromamba create --yes --quiet --prefix "$dir" --channel conda-forge "$@"
  echo "$*" >"$dir/specs.txt"
}

# Builds the proxy unless STEADFAST_BIN names one.
build_proxy() {
  [ -n "${STEADFAST_BIN:-}" ] && return
  cargo build --locked
  export STEADFAST_BIN="${CARGO_TARGET_DIR:-$PWD/target}/debug/steadfast"
}

# The official SDKs, and pytest.
install_sdks() {
  venv python tests/peers/requirements.txt
  node_packages node tests/peers/node
  export PYTHONPYCACHEPREFIX="$PEERS_DIR/pycache"
}

# OpenCode, Codex, Claude Code and Kimi Code, which needs Node 24.
install_agents() {
  node_packages agents tests/proofs/agents
  conda_tools node24 'nodejs=24.*'
}

# debian_tools PACKAGE...: Debian's programs on the PATH. Unpacked, since installing would start a service.
debian_tools() {
  local package dir
  for package; do
    dir="$PEERS_DIR/$package"
    if [ ! -d "$dir" ]; then
      (cd "$PEERS_DIR" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package")
      dpkg -x "$dir"_*.deb "$dir"
      rm "$dir"_*.deb
    fi
    PATH="$dir/usr/bin:$dir/usr/sbin:$PATH"
  done
}
