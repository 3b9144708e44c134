"""The Linux sandbox. Landlock or a mount namespace guards the files, and seccomp the rest."""

import ctypes
import errno
import os
import signal
import struct
from collections.abc import Sequence
from pathlib import Path

_PACKAGES = ("site-packages", "dist-packages")
_libc = ctypes.CDLL(None, use_errno=True)

# The system calls that are allowed, with their (x86-64, arm64) numbers. None makes a process,
# a socket, a link or a folder, sends a signal, or changes a limit or a file's mode or owner.
# fmt: off
_SYSCALLS = {
    "read": (0, 63), "write": (1, 64), "readv": (19, 65), "writev": (20, 66), "pread": (17, 67),
    "open": (2, None), "openat": (257, 56), "close": (3, 57), "lseek": (8, 62), "fcntl": (72, 25),
    "dup": (32, 23), "ftruncate": (77, 46), "unlink": (87, None), "unlinkat": (263, 35),
    "stat": (4, None), "fstat": (5, 80), "lstat": (6, None), "fstatat": (262, 79),
    "statx": (332, 291), "readlink": (89, None), "readlinkat": (267, 78),
    "getdents64": (217, 61), "getcwd": (79, 17),
    "mmap": (9, 222), "mprotect": (10, 226), "munmap": (11, 215), "mremap": (25, 216),
    "brk": (12, 214), "futex": (202, 98), "sched_yield": (24, 124), "getrandom": (318, 278),
    "sigaction": (13, 134), "sigprocmask": (14, 135), "sigreturn": (15, 139),
    "clock_gettime": (228, 113), "clock_getres": (229, 114), "gettimeofday": (96, 169),
    "nanosleep": (35, 101), "clock_nanosleep": (230, 115), "select": (23, None),
    "pselect": (270, 72), "restart_syscall": (219, 128),
    "getpid": (39, 172), "gettid": (186, 178), "getuid": (102, 174), "geteuid": (107, 175),
    "getgid": (104, 176), "getegid": (108, 177), "uname": (63, 160),
    "exit": (60, 93), "exit_group": (231, 94),
}
# fmt: on
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}  # column, AUDIT_ARCH


def landlock(library: Sequence[Path], folder: Path) -> int:
    """Rules for `restrict`: read only `library` (without its packages), write only in `folder`."""
    create, add_rule = 444, 445
    write, read, list_dir, truncate = 1 << 1, 1 << 2, 1 << 3, 1 << 14
    remove_and_make = 1 << 4 | 1 << 5 | 1 << 7 | 1 << 8  # folders and regular files
    version = _call("syscall", create, 0, 0, 1)
    known = (1 << {1: 13, 2: 14}.get(version, 15)) - 1
    ruleset = _call("syscall", create, struct.pack("Q", known), 8, 0)

    def allow(path: Path, rights: int) -> None:
        handle = os.open(path, os.O_PATH)
        _call("syscall", add_rule, ruleset, 1, struct.pack("=Qi", rights & known, handle), 0)
        os.close(handle)

    allow(folder, read | list_dir | write | truncate | remove_and_make)
    for root in library:
        allow(root, list_dir)
        # A right covers all below it, so leaving the packages out takes a rule for each entry.
        for entry in root.iterdir():
            if entry.name not in _PACKAGES and entry.exists():
                allow(entry, read)
    return ruleset


def restrict(ruleset: int) -> None:
    """Apply the rules from `landlock` to this process, for good."""
    restrict_self = 446
    _no_new_privileges()
    _call("syscall", restrict_self, ruleset, 0)


def namespaces(library: Sequence[Path], folder: Path) -> None:
    """Move to a root that holds only `library` and `folder`."""
    new_user, new_mounts = 0x10000000, 0x20000
    read_only, remount, bind, recursive, private = 1, 32, 4096, 16384, 1 << 18
    user, group = os.geteuid(), os.getegid()
    _call("unshare", new_user | new_mounts)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text, encoding="ascii")
    _call("mount", 0, b"/", 0, recursive | private, 0)
    root = folder.with_name("root")
    root.mkdir()
    _call("mount", b"tmpfs", bytes(root), b"tmpfs", 0, 0)

    def seal(path: Path) -> None:
        locked = os.statvfs(path).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
        _call("mount", 0, bytes(path), 0, remount | bind | read_only | locked, 0)

    for path in (*library, folder):
        inside = root / path.relative_to("/")
        inside.mkdir(parents=True, exist_ok=True)
        _call("mount", bytes(path), bytes(inside), 0, bind, 0)
        if path != folder:
            seal(inside)
        for packages in (inside / name for name in _PACKAGES):
            if packages.is_dir() and not packages.is_symlink():
                _call("mount", b"tmpfs", bytes(packages), b"tmpfs", read_only, 0)
    seal(root)
    os.chroot(root)
    os.chdir(folder)


def seccomp() -> None:
    """Refuse every system call that is not listed, and end this process if the worker ends."""
    column, architecture = _MACHINES[os.uname().machine]
    if struct.calcsize("P") != 8:
        raise OSError("the system call filter needs a 64-bit Python")

    def step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
        return struct.pack("HBBI", code, if_true, if_false, value)

    load, mask, equal, above, finish = 0x20, 0x54, 0x15, 0x25, 0x06
    allow, refuse = step(finish, 0x7FFF0000), step(finish, 0x50000 | errno.EACCES)

    def opening(flags_at: int) -> list[bytes]:
        # Before Linux 6.2, Landlock overlooks O_TRUNC on a file that isn't opened for writing.
        return [
            step(load, 16 + 8 * flags_at),
            step(mask, os.O_TRUNC | 3),
            step(equal, os.O_TRUNC, 1, 0),
            step(equal, os.O_TRUNC | 3, 0, 1),
            refuse,
            allow,
        ]

    conditions = {
        "open": opening(1),
        "openat": opening(2),
        # The commands after F_SETFL (4) take locks and have signals sent to other processes.
        "fcntl": [step(load, 24), step(above, 4, 0, 1), refuse, allow],
    }
    program = [step(load, 4), step(equal, architecture, 1, 0), refuse, step(load, 0)]
    for name, numbers in _SYSCALLS.items():
        if (number := numbers[column]) is not None:
            body = conditions.get(name, [allow])
            program += [step(equal, number, 0, len(body)), *body]
    program.append(refuse)
    code = ctypes.create_string_buffer(b"".join(program))
    set_death_signal, set_seccomp, filter_mode = 1, 22, 2
    _call("prctl", set_death_signal, signal.SIGKILL, 0, 0, 0)
    _no_new_privileges()
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    _call("prctl", set_seccomp, filter_mode, header, 0, 0)


def _no_new_privileges() -> None:
    _call("prctl", 38, 1, 0, 0, 0)


def _call(function: str, *arguments: int | bytes) -> int:
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(f"{function}: {os.strerror(ctypes.get_errno())}")
    return result
