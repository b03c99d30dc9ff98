//! Permission bits, as chmod(1) takes them and ls(1) shows them.

use rustix::fs::Stat;

/// The permission bits, without the file type.
#[allow(clippy::useless_conversion, reason = "a mode has 16 bits on macOS")]
pub fn of(stat: &Stat) -> u32 {
    u32::from(stat.st_mode) & 0o7777
}

/// Like `rwxr-sr-x`.
pub fn letters(mode: u32) -> String {
    // For the owner, the group and others: where their three bits are, and which of setuid, setgid
    // and sticky is shown in place of their `x`.
    const CLASSES: [(u32, u32, char); 3] = [(6, 0o4000, 's'), (3, 0o2000, 's'), (0, 0o1000, 't')];
    let mut text = String::with_capacity(9);
    for (shift, special_bit, special_letter) in CLASSES {
        let has = |bit: u32| (mode >> shift) & bit != 0;
        text.push(if has(4) { 'r' } else { '-' });
        text.push(if has(2) { 'w' } else { '-' });
        text.push(match (mode & special_bit != 0, has(1)) {
            (false, false) => '-',
            (false, true) => 'x',
            (true, false) => special_letter.to_ascii_uppercase(),
            (true, true) => special_letter,
        });
    }
    text
}

/// What `change` makes of `mode`; None if it is neither octal nor symbolic.
///
/// A clause that names nobody, like `+w`, acts as chmod does under a umask of 022. As with GNU's, a
/// folder keeps its setuid and setgid bits, which decide the group of its new files, unless `-s` or an
/// octal number of five digits clears them.
pub fn apply(change: &str, mut mode: u32, is_dir: bool) -> Option<u32> {
    let kept_bits = if is_dir { 0o6000 } else { 0 };
    if change.starts_with(|first: char| first.is_ascii_digit()) {
        let given = u32::from_str_radix(change, 8).ok()?;
        let kept = if change.len() < 5 {
            mode & kept_bits
        } else {
            0
        };
        return (given <= 0o7777).then_some(given | kept);
    }
    const OPERATORS: [char; 3] = ['+', '-', '='];
    for clause in change.split(',') {
        let mut parts = clause.split(OPERATORS);
        let who = union(parts.next()?, |letter| match letter {
            'u' => Some(0o4700),
            'g' => Some(0o2070),
            'o' => Some(0o1007),
            'a' => Some(0o7777),
            _ => None,
        })?;
        let (cleared, affected) = if who == 0 {
            (0o7777, 0o7755)
        } else {
            (who, who)
        };
        if !clause.contains(OPERATORS) {
            return None;
        }
        for (operator, letters) in clause.matches(OPERATORS).zip(parts) {
            let bits = affected & union(letters, |letter| bits(letter, mode, is_dir))?;
            mode = match operator {
                "+" => mode | bits,
                "-" => mode & !bits,
                _ => mode & (!cleared | kept_bits) | bits,
            };
        }
    }
    Some(mode)
}

/// The bits of all the `letters`; None if `bits` doesn't know one.
fn union(letters: &str, bits: impl Fn(char) -> Option<u32>) -> Option<u32> {
    letters
        .chars()
        .try_fold(0, |all, letter| Some(all | bits(letter)?))
}

/// What a letter after an operator stands for, for all three classes at once.
fn bits(letter: char, mode: u32, is_dir: bool) -> Option<u32> {
    Some(match letter {
        'r' => 0o444,
        'w' => 0o222,
        'X' if !is_dir && mode & 0o111 == 0 => 0,
        'x' | 'X' => 0o111,
        's' => 0o6000,
        't' => 0o1000,
        'u' => (mode >> 6 & 7) * 0o111,
        'g' => (mode >> 3 & 7) * 0o111,
        'o' => (mode & 7) * 0o111,
        _ => return None,
    })
}
