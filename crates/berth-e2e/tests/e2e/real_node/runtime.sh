#!/bin/sh
# The first process of a real node's PID and mount namespaces, in the node's folder. When it dies, the
# kernel ends every shim and container and drops every mount, and with those the pods' network devices.
set -eu
[ $$ = 1 ] || exit 2

# The kubelet, the shims and the network plugins have fixed paths here, which the machine's own may be using.
for folder in /run /var/lib /var/log; do
  mount -t tmpfs tmpfs "$folder"
done

# They also tune the kernel for a machine of their own. Let them write to copies.
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
  kernel/keys/root_maxkeys kernel/keys/root_maxbytes net/ipv4/ip_forward; do
  [ -e "/proc/sys/$setting" ] || continue
  copy=$(mktemp -p /run)
  cat "/proc/sys/$setting" >"$copy"
  mount --bind "$copy" "/proc/sys/$setting"
done

# Not exec: the shell reaps the shims, which leave their parent.
containerd --config containerd.toml &
wait $!
