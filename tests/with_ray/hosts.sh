#!/usr/bin/env bash
# Runs a command on host1 of three hosts, each a network namespace, on a bridge that leads nowhere else. Needs root.
# Ray listens on every interface, so the tests start it only here. All that the command starts ends with it.
set -euo pipefail
if [ $$ != 1 ]; then
  exec unshare --net --uts --pid --fork --kill-child --mount-proc "$0" "$@"
fi

mount -t tmpfs tmpfs /run
echo "127.0.0.1 localhost" > /run/hosts
ip link add bridge0 type bridge
ip link set bridge0 up
for number in 1 2 3; do
  host=host$number
  ip netns add $host
  ip link add to-$host type veth peer name eth0 netns $host
  ip link set to-$host master bridge0 up
  ip -n $host address add 10.77.0.$number/24 dev eth0
  ip -n $host link set eth0 up
  ip -n $host link set lo up
  echo "10.77.0.$number $host" >> /run/hosts
done
mount --bind /run/hosts /etc/hosts
hostname host1

RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_TMPDIR=/run
unset RAY_ADDRESS http_proxy https_proxy HTTP_PROXY HTTPS_PROXY
nsenter --net=/run/netns/host1 "$@" &
wait $!  # as the first process, this one also collects the orphans
