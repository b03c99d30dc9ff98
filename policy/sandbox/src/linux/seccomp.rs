//! Compiling lists of system calls into a filter, and installing it.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};

use crate::sys;

/// The number of `setxattrat`, the first call that Linux 6.13 added. It and every later call fail as
/// if the kernel lacked them, so that no new way to change a file opens unseen. That also stops the
/// calls of the x32 ABI, which have bit 30 set and pass seccompiler's check of the architecture.
const FIRST_UNKNOWN_CALL: u32 = 463;

/// A test of the argument with this index. The kernel ignores the high 32 bits of an `int`, and so
/// do the tests of one.
#[derive(Clone, Copy)]
pub enum Arg {
    Is(u8, i32),
    IsNot(u8, i32),
    /// Index, mask, value.
    Masked(u8, i32, i32),
    /// For a pointer, whose 64 bits all count.
    NotNull(u8),
}

/// A system call, which matches when all of `when` hold.
pub struct Call {
    number: i64,
    when: Vec<Arg>,
}

#[derive(Clone, Copy)]
pub enum Action {
    Allow,
    /// Fail with EPERM.
    Deny,
    /// Fail with ENOSYS, which makes libraries fall back to an older call, as from `clone3` to `clone`.
    Hide,
    /// Report success, and do nothing.
    Ignore,
    /// Wait for the supervisor's answer.
    Notify,
}

impl Action {
    fn code(self) -> u32 {
        match self {
            Self::Allow => libc::SECCOMP_RET_ALLOW,
            Self::Deny => libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
            Self::Hide => libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
            Self::Ignore => libc::SECCOMP_RET_ERRNO,
            Self::Notify => libc::SECCOMP_RET_USER_NOTIF,
        }
    }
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

/// The first list that has a call decides what becomes of it.
pub struct Filter {
    pub lists: Vec<(Action, Vec<Call>)>,
    pub otherwise: Action,
}

impl Filter {
    pub fn install(self) -> io::Result<()> {
        let program = self.compile().map_err(io::Error::other)?;
        seccompiler::apply_filter(&program).map_err(io::Error::other)
    }

    /// Returns the descriptor on which the calls with [`Action::Notify`] arrive.
    pub fn install_with_listener(self) -> io::Result<OwnedFd> {
        sys::install_with_listener(&self.compile().map_err(io::Error::other)?)
    }

    fn compile(self) -> Result<BpfProgram, BackendError> {
        let mut program = vec![
            instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0),
            sock_filter {
                jf: 1,
                ..instruction(libc::BPF_JMP | libc::BPF_JGE, FIRST_UNKNOWN_CALL)
            },
            instruction(libc::BPF_RET, Action::Hide.code()),
        ];
        for (action, calls) in self.lists {
            program.extend(compile_list(action, &calls)?);
        }
        program.push(instruction(libc::BPF_RET, self.otherwise.code()));
        Ok(program)
    }
}

/// A piece of program that returns `action` for `calls`, and for any other call runs off its end.
///
/// seccompiler makes only whole programs, with one action for a match and none that notifies. So
/// it is given two placeholders for actions, and the instructions that return them are replaced.
fn compile_list(action: Action, calls: &[Call]) -> Result<BpfProgram, BackendError> {
    const LISTED: SeccompAction = SeccompAction::Trace(1);
    const UNLISTED: SeccompAction = SeccompAction::Trace(2);
    let architecture = std::env::consts::ARCH.try_into()?;
    let mut program: BpfProgram =
        SeccompFilter::new(rules(calls)?, UNLISTED, LISTED, architecture)?.try_into()?;
    let returns = |placeholder: SeccompAction| instruction(libc::BPF_RET, placeholder.into());
    for (following, step) in program.iter_mut().rev().enumerate() {
        if *step == returns(LISTED) {
            *step = instruction(libc::BPF_RET, action.code());
        } else if *step == returns(UNLISTED) {
            *step = instruction(libc::BPF_JMP | libc::BPF_JA, following as u32);
        }
    }
    Ok(program)
}

fn rules(calls: &[Call]) -> Result<BTreeMap<i64, Vec<SeccompRule>>, BackendError> {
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
    for call in calls.iter().filter(|call| call.when.is_empty()) {
        rules.insert(call.number, Vec::new());
    }
    Ok(rules)
}

fn condition(arg: &Arg) -> Result<SeccompCondition, BackendError> {
    let bits = |value: i32| u64::from(value as u32);
    let of_int = |index, test, value| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, bits(value))
    };
    match *arg {
        Arg::Is(index, value) => of_int(index, SeccompCmpOp::Eq, value),
        Arg::IsNot(index, value) => of_int(index, SeccompCmpOp::Ne, value),
        Arg::Masked(index, mask, value) => of_int(index, SeccompCmpOp::MaskedEq(bits(mask)), value),
        Arg::NotNull(index) => {
            SeccompCondition::new(index, SeccompCmpArgLen::Qword, SeccompCmpOp::Ne, 0)
        }
    }
}

fn instruction(code: u32, operand: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k: operand,
    }
}
