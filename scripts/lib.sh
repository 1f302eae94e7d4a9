# Set-up shared by the scripts. Source it from the repository's root.
# shellcheck shell=bash

# Debian puts nutcracker here, which is on the PATH of root alone.
export PATH=$PATH:/usr/sbin

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    have sudo || die "there is no sudo: run '$*' as root, then run this again"
    sudo "$@"
  fi
}

apt_install() {
  say "Installing $*"
  [[ -n ${apt_updated:-} ]] || as_root apt-get update -qq
  apt_updated=yes
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}

# Prints those of the given programs that are not on PATH.
missing() {
  local program
  for program; do have "$program" || echo "$program"; done
}

# Installs the given programs where they are missing and there is apt-get.
try_install() {
  local program packages=()
  have apt-get || return 0
  for program in $(missing "$@"); do
    case $program in
      cc) packages+=(gcc libc6-dev) ;;
      luacheck) packages+=(lua-check) ;;
      *) packages+=("$program") ;;
    esac
  done
  ((${#packages[@]} == 0)) || apt_install "${packages[@]}"
}

need() {
  try_install "$@"
  [[ -z $(missing "$@") ]] || die "not on PATH: $(missing "$@" | xargs). Install that, then run this again"
}

need_cargo() {
  have cargo || die "cargo is not on PATH: install Rust with rustup, then run this again"
  # It links, and builds the C in dependencies.
  need cc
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
  say "Neither redis-server nor valkey-server is on PATH"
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

# Prints each initdb that there is. Debian keeps PostgreSQL's programs off the PATH.
find_postgres() {
  compgen -G '/usr/lib/postgresql/*/bin/initdb' || command -v initdb
}

# Installs PostgreSQL where it is missing and there is apt-get.
try_install_postgres() {
  find_postgres >/dev/null || ! have apt-get || apt_install postgresql
}

# The last release, whose programs and running clients the current code must keep working with.
# shellcheck disable=SC2034 # The scripts that source this use it.
release=3891cfe

need_commit() {
  git cat-file -e "$1^{commit}" 2>/dev/null ||
    die "the commit $1 is not here: this needs a git clone with its history (git fetch --unshallow)"
}

# Makes the given commit the old version of tests/compat.
unpack_release() {
  local old=target/compat/release
  need_commit "$1"
  rm -rf "$old"
  mkdir -p "$old"
  # Files get the commit's time, so cargo does not build them again.
  git archive "$1" | tar -x -C "$old"
  # A version of its own keeps its build apart from the library's, and from another release's.
  sed -i.orig "s/^version = .*/version = \"0.0.0-at-$1\"/" "$old/Cargo.toml"
  # The library's versions of its dependencies, so that their builds are shared.
  cp Cargo.lock tests/compat
}
