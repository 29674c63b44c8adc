#!/bin/bash
# Stands in for `systemctl start|stop|restart UNIT`, since a test cannot run systemd. It follows the installed unit's
# user, environment and command, and start-stop-daemon waits for the readiness message. It makes no sandbox.
set -euo pipefail

field() {
  sed -n "s/^$1=-\?//p" "/usr/lib/systemd/system/$unit.service"
}

start() {
  local command
  # shellcheck source=/dev/null
  source "$(field EnvironmentFile)"
  eval "command=($(field ExecStart))"
  env --unset=REDISCLI_AUTH start-stop-daemon --start --pidfile "$pidfile" --make-pidfile --background --notify-await \
    --notify-timeout 120 --chuid "$(field User)" --umask "$(field UMask)" --output "/run/$unit.log" \
    --startas "${command[0]}" -- "${command[@]:1}"
}

stop() {
  start-stop-daemon --stop --quiet --oknodo --pidfile "$pidfile" --remove-pidfile --retry "TERM/$(field TimeoutStopSec)"
}

unit=$2
pidfile=/run/$unit.pid
case $1 in
start) start ;;
stop) stop ;;
restart) stop && start ;;
*) exit 2 ;;
esac
