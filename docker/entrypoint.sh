#!/bin/bash
# Flags and subcommands go to ruler; any other program is executed. Neither runs as the host's root.
set -euo pipefail

# ruler also gets a word that names no program, so that it can suggest the command that was meant.
if [[ $# -eq 0 || $1 == -* ]] || { [[ $1 != */* ]] && ! type -P -- "$1" >/dev/null; }; then
    set -- ruler "$@"
fi

# Under a rootless engine, root in here is already an ordinary user of the host, and owns the mounts.
read -r _ host_id _ </proc/self/uid_map 2>/dev/null || host_id=0
if [[ $EUID -ne 0 || $host_id -ne 0 ]]; then
    exec "$@"
fi

results=${RULER_RESULT_DIR:-/results}
read -r uid gid < <(stat --dereference --format '%u %g' -- "$results" 2>/dev/null || echo 0 0)
# The owner of the mount runs the job, and so owns its results. Where that is root, the image's own user does.
[[ $uid -ne 0 ]] || { uid=1000 gid=1000 owned_by_root=1; }
[[ $gid -ne 0 ]] || gid=1000
as_user=(setpriv --reuid "$uid" --regid "$gid" --clear-groups --no-new-privs)

if ! "${as_user[@]}" true 2>/dev/null; then
    # shellcheck disable=SC2016
    echo 'error: This container may not change its user. Add --user "$(id -u):$(id -g)" to `docker run`.' >&2
    exit 1
fi
# Docker creates a missing folder as root. Only an empty one is taken over; ruler explains any that it cannot write.
if [[ -v owned_by_root && -d $results && -z $(ls -A -- "$results") ]] && ! "${as_user[@]}" test -w "$results"; then
    chown "$uid:$gid" -- "$results" 2>/dev/null || true
fi
exec "${as_user[@]}" "$@"
