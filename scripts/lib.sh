# Set-up shared by the scripts. Source it from the repository's root.
# shellcheck shell=bash

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

apt_install() {
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}

need_cargo() {
  have cargo || die "cargo is not on PATH: install Rust with rustup, then run this again"
}

# Exports REDBATON_TEST_SERVER, the server binary to start, and installs one if there is none.
need_server() {
  if [[ -z ${REDBATON_TEST_SERVER:-} ]]; then
    have redis-server || have valkey-server || install_server
    REDBATON_TEST_SERVER=$(command -v redis-server || command -v valkey-server)
  fi
  have "$REDBATON_TEST_SERVER" || die "REDBATON_TEST_SERVER names no program: $REDBATON_TEST_SERVER"
  export REDBATON_TEST_SERVER
  say "Using $("$REDBATON_TEST_SERVER" --version)"
}

install_server() {
  say "Neither redis-server nor valkey-server is on PATH: installing one with the package manager"
  if have apt-get; then
    apt_install redis-server
  elif have dnf; then
    as_root dnf install -y valkey
  elif have pacman; then
    as_root pacman -S --needed --noconfirm valkey
  elif have brew; then
    brew install redis
  else
    die "found no apt-get, dnf, pacman or brew: install Redis or Valkey, then run this again"
  fi
}
