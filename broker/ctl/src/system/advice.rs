//! How to get what the sandbox needs, on each kind of Linux system.

use std::fs;
use std::path::Path;

/// What the advice depends on.
#[derive(Default)]
pub struct System {
    /// The `ID` and `ID_LIKE` of os-release.
    distribution: Vec<String>,
    /// As `uname -r` prints it.
    kernel: String,
    is_container: bool,
    /// `kernel.yama.ptrace_scope`, which is 0 without Yama.
    ptrace_scope: u8,
}

impl System {
    pub fn this() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let os_release = read("/etc/os-release");
        let ids = dotenvy::from_read_iter(os_release.as_bytes())
            .flatten()
            .filter(|(key, _)| key == "ID" || key == "ID_LIKE");
        let words = |(_, ids): (String, String)| Vec::from_iter(ids.split(' ').map(String::from));
        let container_marks = ["/.dockerenv", "/run/.containerenv"];
        let ptrace_scope = read("/proc/sys/kernel/yama/ptrace_scope");
        Self {
            distribution: ids.flat_map(words).collect(),
            kernel: read("/proc/sys/kernel/osrelease").trim().into(),
            is_container: container_marks.iter().any(|mark| Path::new(mark).exists()),
            ptrace_scope: ptrace_scope.trim().parse().unwrap_or(0),
        }
    }

    pub fn how_to_get_landlock(&self) -> &'static str {
        if self.is_raspberry_pi() {
            "Raspberry Pi OS builds its kernel without it: use Debian's or Ubuntu's image for the Pi, or build the kernel with CONFIG_SECURITY_LANDLOCK=y."
        } else if self.is_container {
            "A container has its host's kernel, which must be Linux 5.19 or later with Landlock on. Its runtime must also let Landlock's system calls through."
        } else if self.version() < (5, 19) {
            self.how_to_upgrade()
        } else {
            "Add `landlock` to `lsm=` on the kernel's command line, beside the names in /sys/kernel/security/lsm, and reboot. The kernel must be built with CONFIG_SECURITY_LANDLOCK=y."
        }
    }

    pub fn how_to_upgrade(&self) -> &'static str {
        // WSL2 and containers come first, because their kernel is not their distribution's.
        if self.is_wsl() {
            "In Windows, run `wsl --update` and then `wsl --shutdown`."
        } else if self.is_container {
            "A container has its host's kernel, so upgrade that."
        } else if self.is_like("ubuntu") {
            "On Ubuntu 22.04, run `sudo apt install linux-generic-hwe-22.04` and reboot. An older release must be upgraded."
        } else if self.is_like("rhel") {
            "RHEL and its rebuilds have it from 9.6 on: on 9, run `sudo dnf upgrade` and reboot."
        } else if self.is_like("debian") {
            "Debian has it from release 12 on."
        } else {
            "Install your distribution's newest kernel, and reboot."
        }
    }

    pub fn how_to_get_supervisor(&self) -> &'static str {
        if self.ptrace_scope > 1 {
            "It needs kernel.yama.ptrace_scope at 1 or less: set that in /etc/sysctl.d, and reboot."
        } else if self.is_container {
            "Docker's default seccomp profile denies pidfd_getfd, unless the container is started with `--cap-add SYS_PTRACE`."
        } else if self.is_wsl() {
            "WSL2's mirrored networking holds the one seccomp listener that a process can have: take `networkingMode=mirrored` out of .wslconfig, and run `wsl --shutdown`."
        } else {
            "Start broker outside any seccomp filter that denies pidfd_getfd or has a listener of its own."
        }
    }

    fn is_like(&self, id: &str) -> bool {
        self.distribution.iter().any(|own| own == id)
    }

    fn is_wsl(&self) -> bool {
        self.kernel.contains("microsoft")
    }

    /// Its 64-bit edition calls itself Debian, so only the kernel's name tells.
    fn is_raspberry_pi(&self) -> bool {
        self.kernel.contains("+rpt") || self.kernel.ends_with("-v8+")
    }

    fn version(&self) -> (u32, u32) {
        let mut numbers = self.kernel.split('.').map(|part| part.parse().unwrap_or(0));
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn system(distribution: &str, kernel: &str) -> System {
        System {
            distribution: distribution.split(' ').map(String::from).collect(),
            kernel: kernel.into(),
            ..System::default()
        }
    }

    #[test]
    fn each_system_is_told_its_own_way_to_landlock() {
        for (distribution, kernel, words) in [
            ("ubuntu debian", "5.4.0-216-generic", "hwe-22.04"),
            (
                "ubuntu debian",
                "5.10.102.1-microsoft-standard-WSL2",
                "wsl --update",
            ),
            (
                "rocky rhel centos fedora",
                "5.14.0-427.13.1.el9_4.x86_64",
                "9.6",
            ),
            ("debian", "6.12.25+rpt-rpi-2712", "Raspberry Pi OS"),
            ("debian", "5.10.0-35-amd64", "release 12"),
            ("arch", "6.15.2-arch1-1", "lsm="),
        ] {
            let advice = system(distribution, kernel).how_to_get_landlock();
            assert!(advice.contains(words), "{kernel}: {advice}");
        }
    }

    #[test]
    fn a_container_is_not_told_to_upgrade_its_own_distribution() {
        let container = System {
            is_container: true,
            ..system("ubuntu debian", "5.15.0-140-generic")
        };
        assert!(container.how_to_upgrade().contains("host's kernel"));
        assert!(container.how_to_get_supervisor().contains("SYS_PTRACE"));
    }
}
