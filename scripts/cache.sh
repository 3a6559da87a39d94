# Sourced by the scripts that keep tools in the cache. Each function takes the tool's name there first.
scripts=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/whyhang-tests

# once NAME WHAT COMMAND ARGUMENT...: runs `COMMAND FOLDER ARGUMENT...` unless it has succeeded before.
once() {
  local folder=$cache/$1
  [ ! -e "$folder/complete" ] || return 0
  echo "setup: $2 into $folder" >&2
  mkdir -p "$folder"
  "$3" "$folder" "${@:4}"
  touch "$folder/complete"
}

# from_conda NAME SPEC...
from_conda() {
  once "$1" "installing conda-forge's ${*:2}" "$scripts/conda-create" "${@:2}"
}

# from_pypi NAME REQUIREMENT...
from_pypi() {
  once "$1" "installing PyPI's ${*:2}" make_venv "${@:2}"
}

make_venv() {
  /usr/bin/python3 -m venv "$1"
  "$1/bin/pip" install -q --prefer-binary "${@:2}"
}
