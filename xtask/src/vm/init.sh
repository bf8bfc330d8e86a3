#!/busybox sh
# The guest's first process. It moves onto the host's files, read-only, and runs the tests there.
set -e
/busybox mkdir -p /bin /proc /host /guest
/busybox --install -s /bin
export PATH=/bin
# Sets $workspace, $target, $tests and $cgroup_version.
. /settings

mount -t proc proc /proc
depmod
modprobe -a virtio_pci 9pnet_virtio 9p overlay 2> /dev/null || true
# Two disks of 64 MB, to swap to and to cache.
modprobe brd rd_nr=2 rd_size=65536
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount --bind /host /guest

cd /guest
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t devtmpfs devtmpfs dev
if [ "$cgroup_version" = 1 ]; then
    mount -t cgroup -o memory,hugetlb cgroup sys/fs/cgroup
else
    mount -t cgroup2 cgroup2 sys/fs/cgroup
    echo +memory > sys/fs/cgroup/cgroup.subtree_control
    # Only one suite needs this, and it fails without it.
    echo +hugetlb > sys/fs/cgroup/cgroup.subtree_control || true
fi
mkdir dev/shm
for scratch in tmp run dev/shm; do mount -t tmpfs scratch $scratch; done
ip link set lo up

# The checkout may be under /tmp, which is now hidden.
for directory in "$workspace" "$target"; do
    mkdir -p "/guest$directory"
    mount --bind "/host$directory" "/guest$directory"
done
# The compiler is slow under emulation, so start from the subjects that the host has built.
mount -t tmpfs subjects "/guest$target/subjects"
cp -r "/host$target/subjects/"[0-9a-f]* "/guest$target/subjects" 2> /dev/null || true

cp /busybox run/busybox
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
exec /busybox switch_root /guest /bin/sh -c "$tests; /run/busybox poweroff -f"
