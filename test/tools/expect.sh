# shellcheck shell=bash
set -euo pipefail

# Usage: expect STATUS PATTERN COMMAND...
# The command must end with that status, and its output match the regular expression.
expect() {
  local status=0 output
  output=$("${@:3}" 2>&1) || status=$?
  [[ $status == "$1" && $output =~ $2 ]] && return
  printf 'FAILED: %s\nExpected status %s and /%s/, but got status %s and:\n%s\n' "${*:3}" "$1" "$2" "$status" "$output"
  exit 1
}
