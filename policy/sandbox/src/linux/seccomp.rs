//! Compiling a list of system calls into a filter, and installing it.

use std::collections::BTreeMap;
use std::io;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

/// A test of the low 32 bits of the argument with this index. The kernel ignores the rest of an `int`.
#[derive(Clone, Copy)]
pub enum Arg {
    Is(u8, i32),
    IsNot(u8, i32),
    /// Index, mask, value.
    Masked(u8, i32, i32),
}

/// A system call, which matches when all of `when` hold.
pub struct Call {
    number: i64,
    when: Vec<Arg>,
}

/// `_why` has no effect. It is there so that no call can be listed without its reason.
pub fn calls(numbers: &[i64], when: &[Arg], _why: &str) -> Vec<Call> {
    numbers
        .iter()
        .map(|&number| Call {
            number,
            when: when.to_vec(),
        })
        .collect()
}

/// Allows only `calls`. Any other fails as if the kernel lacked it, which makes libraries fall back
/// to an older one, as from `clone3` to `clone`.
pub fn allow(calls: Vec<Call>) -> io::Result<()> {
    install(
        calls,
        SeccompAction::Allow,
        SeccompAction::Errno(libc::ENOSYS as u32),
    )
}

/// Allows all but `calls`.
pub fn deny(calls: Vec<Call>) -> io::Result<()> {
    install(
        calls,
        SeccompAction::Errno(libc::EPERM as u32),
        SeccompAction::Allow,
    )
}

fn install(calls: Vec<Call>, listed: SeccompAction, others: SeccompAction) -> io::Result<()> {
    let program = compile(calls, listed, others).map_err(io::Error::other)?;
    seccompiler::apply_filter(&program).map_err(io::Error::other)
}

fn compile(
    calls: Vec<Call>,
    listed: SeccompAction,
    others: SeccompAction,
) -> Result<BpfProgram, seccompiler::BackendError> {
    let mut rules = BTreeMap::<i64, Vec<SeccompRule>>::new();
    for call in calls.iter().filter(|call| !call.when.is_empty()) {
        let conditions = call.when.iter().map(condition).collect::<Result<_, _>>()?;
        rules
            .entry(call.number)
            .or_default()
            .push(SeccompRule::new(conditions)?);
    }
    // To seccompiler an empty list of rules means "always". These come second, so that a call which
    // is listed both with and without conditions always matches.
    rules.extend(
        calls
            .iter()
            .filter(|call| call.when.is_empty())
            .map(|call| (call.number, Vec::new())),
    );
    let filter = SeccompFilter::new(rules, others, listed, std::env::consts::ARCH.try_into()?)?;
    Ok([REFUSE_X32.to_vec(), filter.try_into()?].concat())
}

fn condition(arg: &Arg) -> Result<SeccompCondition, seccompiler::BackendError> {
    let bits = |value: i32| u64::from(value as u32);
    let (index, test, value) = match *arg {
        Arg::Is(index, value) => (index, SeccompCmpOp::Eq, value),
        Arg::IsNot(index, value) => (index, SeccompCmpOp::Ne, value),
        Arg::Masked(index, mask, value) => (index, SeccompCmpOp::MaskedEq(bits(mask)), value),
    };
    SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, bits(value))
}

/// Fails every call of the x32 ABI. Those pass seccompiler's check of the architecture, but have
/// bit 30 set in their numbers, so a list of what is denied would miss them.
const REFUSE_X32: [sock_filter; 3] = [
    sock_filter {
        code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16,
        jt: 0,
        jf: 0,
        k: 0,
    },
    sock_filter {
        code: (libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K) as u16,
        jt: 0,
        jf: 1,
        k: 0x4000_0000,
    },
    sock_filter {
        code: libc::BPF_RET as u16,
        jt: 0,
        jf: 0,
        k: libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
    },
];
