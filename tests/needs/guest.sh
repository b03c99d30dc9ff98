#!/usr/bin/env bash
# guest.sh FOLDER ARCHITECTURE KERNEL_RELEASE EMULATOR: makes FOLDER/{kernel,initrd,disk}, which QEMU can boot.
#
# The system is Debian 13, whose Python can run our tests, with the kernel of KERNEL_RELEASE. No package's
# scripts run, so the files under guest/ stand in for what they would have written.
set -euo pipefail
folder=$1 architecture=$2 kernel_release=$3 emulator=$4
needs=$(dirname "$0")
root=$folder/root linux=$folder/linux initrd=$folder/initrd.d
PATH=$emulator/bin:$PATH

mapfile -t packages <"$needs/guest.txt"
"$needs/unpack.sh" "$root" "$architecture" trixie "${packages[@]}"
rm -r "$root"/usr/share/{doc,locale,man}
cp -R "$needs/guest/." "$root"
cp "$root/usr/share/base-passwd/passwd.master" "$root/etc/passwd"
cp "$root/usr/share/base-passwd/group.master" "$root/etc/group"
cp "$root/usr/share/libc-bin/nsswitch.conf" "$root/etc"
for stage in auth account session session-noninteractive password; do
    echo "${stage%-*} required pam_permit.so" >"$root/etc/pam.d/common-$stage"
done
mkdir -p "$root"/{etc/systemd/system/multi-user.target.wants,usr/local/bin,usr/local/lib}
ln -s ../agent.service "$root/etc/systemd/system/multi-user.target.wants"
chmod 1777 "$root"/{,var/}tmp

"$needs/unpack.sh" "$linux" "$architecture" "$kernel_release" "linux-image-$architecture"
cp "$linux"/boot/vmlinuz-* "$folder/kernel"
version=$(basename "$linux"/boot/vmlinuz-* | cut -d- -f2-)
[ -d "$linux/lib/modules/$version" ] || linux=$linux/usr

# The initial file system loads every module that the guest will need, and then turns to the disk.
mkdir -p "$initrd"/{dev,modules,root}
cp "$root/usr/bin/busybox" "$initrd"
kmod() { (LD_LIBRARY_PATH=$(echo "$emulator"/root/{,usr/}lib/*-linux-gnu | tr ' ' :) exec -a "$1" "$emulator/root/bin/kmod" "${@:2}"); }
kmod depmod --basedir "$linux" "$version"
kmod modprobe --dirname "$linux" --set-version "$version" --config /dev/null --show-depends --all \
    virtio_pci virtio_blk virtio_console virtio_rng crc32c_generic ext4 9pnet_virtio 9p veth tcp_diag |
    awk '$1 == "insmod" && !seen[$2]++ { print NR + 100, $2 }' |
    while read -r order module; do
        xz --decompress --force --stdout "$module" >"$initrd/modules/$order.ko"
    done
cat >"$initrd/init" <<'END'
#!/busybox sh
/busybox mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do /busybox insmod "$module"; done
/busybox mount -t ext4 /dev/vda /root
# With no udev, systemd would wait in vain for a disk that /etc/fstab names.
/busybox mkdir -p /root/opt/tools/node
/busybox mount -t ext4 /dev/vdb /root/opt/tools/node
exec /busybox switch_root /root /sbin/init
END
chmod 755 "$initrd/init"
(cd "$initrd" && find . | cpio --create --quiet --format newc --owner 0:0) >"$folder/initrd"

# Under fakeroot, every file seems to be root's.
IFS=: read -r key faked < <(faked-sysv)
trap 'kill "$faked"' EXIT
FAKEROOTKEY=$key LD_PRELOAD=$(echo "$emulator"/root/usr/lib/*/libfakeroot/libfakeroot-sysv.so) \
    mke2fs -q -t ext4 -d "$root" "$folder/disk" 4G
rm -r "$root" "$folder/linux" "$initrd"
