# Runs as the guest's pid 1. It makes the host's files writable through an overlay in memory, unpacks
# the tar files of the directory $1 there, and becomes systemd, which runs the command $2 and powers off.
set -e
mkdir /run/upper /run/work /run/root
mount -t overlay -o lowerdir=/,upperdir=/run/upper,workdir=/run/work root /run/root
cd /run/root
for archive in "$1"/*.tar; do tar --extract --keep-directory-symlink --file "$archive"; done

# The guest takes none of the host's services, disks or containers, nor its ban on starting services.
rm -rf etc/systemd/system etc/fstab .dockerenv usr/sbin/policy-rc.d
mkdir -p etc/systemd/system var/lib/containers
mount -t tmpfs containers var/lib/containers
# The first would empty /tmp, where the checkout may be, and the others are slow.
for unit in systemd-tmpfiles-setup ldconfig systemd-journal-flush systemd-journal-catalog-update; do
    ln -s /dev/null "etc/systemd/system/$unit.service"
done

echo "$2" > tests.sh
cat > etc/systemd/system/tests.service << END
[Unit]
Wants=dbus.service
After=dbus.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
ExecStart=/bin/sh /tests.sh
StandardOutput=tty
END

mount --move /dev dev
mkdir -p .host
/run/busybox pivot_root . .host
mount -t proc proc /proc
umount --lazy /.host
exec /lib/systemd/systemd --unit=tests.service --show-status=error
