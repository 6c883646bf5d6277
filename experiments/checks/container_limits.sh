#!/usr/bin/env bash
# Boots Linux in an emulator with 4 cores and 6 GB, and shows how many workers a batch of 100 fits would start under
# real limits of both versions of cgroups, which is how containers set theirs. It changes no limit on this machine.
# Run it as root on a scratch Debian machine: ./run experiments/checks/container_limits.sh
set -euo pipefail
command -v qemu-system-x86_64 >/dev/null || {
  apt-get update -qq
  apt-get install -y -qq --no-install-recommends qemu-system-x86 busybox-static cpio kmod >/dev/null
}
project=$PWD python=$(command -v python) work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"
apt-get download -qq "$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ {print $2}')"
dpkg -x linux-image*.deb kernel
version=$(ls kernel/lib/modules)
depmod -b kernel "$version"
mkdir -p root/{bin,modules,host}
cp /bin/busybox root/bin
modprobe -d kernel -S "$version" --show-depends -a virtio_pci 9pnet_virtio 9p | awk '$1 == "insmod" && !seen[$2]++ {print $2}' >order
xargs -I{} cp {} root/modules <order

cat >root/probe.py <<'PYTHON'
import os
from pathlib import Path
from types import SimpleNamespace

from fitting import machine
from fitting.batch.engine import _workers_worth_starting


def workers(name, expected):
    machine.usable_cores.cache_clear()
    found = _workers_worth_starting(100, SimpleNamespace(lanes=None))
    print(f"{name}: {machine.usable_cores()} cores, {machine.free_memory() / 2**30:.1f} GB, {found} workers")
    assert found == expected


def enter(folder, mount):
    """A new group, which is then seen as the root, as in a container."""
    os.system(f"mkdir -p {folder}; mount {mount} none {folder}; mkdir {folder}/box")
    if version == "2":
        Path(folder, "cgroup.subtree_control").write_text("+cpu +memory")
    Path(folder, "box/cgroup.procs").write_text(str(os.getpid()))
    os.system(f"mount --bind {folder}/box {folder}")


root, version = Path("/sys/fs/cgroup"), os.environ["cgroups"]
if version == "2":
    enter(root, "-t cgroup2")
    cpu, memory = root / "cpu.max", root / "memory.max"
else:
    os.system(f"mount -t tmpfs none {root}")
    for controller in ("cpu", "memory"):
        enter(root / controller, f"-t cgroup -o {controller}")
    cpu, memory = root / "cpu/cpu.cfs_quota_us", root / "memory/memory.limit_in_bytes"
workers("no limit", 4)
cpu.write_text("300000")
workers("3 cores", 3)
memory.write_text(str(5 << 29))
workers("3 cores and 2.5 GB", 2)
print(f"version {version}: limits respected")
PYTHON
cat >root/init <<INIT
#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in $(xargs -n1 basename <order | xargs); do insmod /modules/\$module; done
mount -t 9p -o ro,cache=loose,msize=512000 host /host
mount -t proc none /host/proc
mount -t sysfs none /host/sys
mount -t devtmpfs none /host/dev
PATH=/usr/bin:/bin PYTHONPATH=$project chroot /host $python - </probe.py
poweroff -f
INIT
chmod +x root/init
(cd root && find . | cpio --quiet -o -H newc) >initrd
for cgroups in 1 2; do
  qemu-system-x86_64 -cpu max -smp 4 -m 6G -nic none -display none -serial stdio -no-reboot \
    -kernel kernel/boot/vmlinuz-* -initrd initrd -append "console=ttyS0 quiet panic=-1 cgroups=$cgroups" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null | tee log
  grep -q "limits respected" log
done
