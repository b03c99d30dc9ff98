//! Talking to the owner. Colour appears only on a terminal, and nothing is asked without one.

use std::fmt::Display;
use std::io::{self, IsTerminal, Read, Write};

use anstyle::{AnsiColor, Style};
use broker_text::{Secret, printable, shell_word};

/// A secret becomes an argument or a variable, and Linux limits each of those to twice this.
const MAX_SECRET: u64 = 64 << 10;
/// A column of this width or more is not padded.
const MAX_COLUMN_WIDTH: usize = 200;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// Prints a line. Unlike `println!`, it doesn't panic on a closed pipe, which would stop a command
/// halfway through a change.
pub fn say(line: impl Display) {
    let _ = writeln!(anstream::stdout(), "{line}");
}

/// Prints a note on stderr. It is escaped, so it may quote other people's text.
pub fn warn(line: impl Display) {
    let _ = writeln!(
        anstream::stderr(),
        "{} {}",
        paint(WARNING, "note:"),
        printable(&line.to_string())
    );
}

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

/// Asks `question`, and returns the answer in lower case. `None` without a terminal.
pub fn ask(question: &str) -> io::Result<Option<String>> {
    if !is_interactive() {
        return Ok(None);
    }
    // What was typed before the question appeared is no answer to it.
    nix::sys::termios::tcflush(io::stdin(), nix::sys::termios::FlushArg::TCIFLUSH)?;
    print!("{question} ");
    io::stdout().flush()?;
    let mut answer = String::new();
    match io::stdin().read_line(&mut answer)? {
        0 => Err(io::Error::other(
            "no answer was given, so nothing was changed",
        )),
        _ => Ok(Some(answer.trim().to_lowercase())),
    }
}

/// Whether a person answers yes. Without a terminal, the answer is no.
pub fn confirm(question: &str) -> io::Result<bool> {
    Ok(matches!(
        ask(&format!("{question} [y/N]"))?.as_deref(),
        Some("y" | "yes")
    ))
}

/// Words as one would type them, with every boundary and hidden character in plain sight.
pub fn command_line<'a>(words: impl IntoIterator<Item = &'a String>) -> String {
    words
        .into_iter()
        .map(|word| shell_word(word))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Prints aligned columns. The cells may be other people's text.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell)));
    let rows: Vec<_> = std::iter::once(headings.map(String::from))
        .chain(rows)
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    for row in rows {
        let cells = row.iter().zip(widths).map(|(cell, width)| match width {
            0..MAX_COLUMN_WIDTH => format!("{cell:width$}"),
            _ => cell.clone(),
        });
        say(cells.collect::<Vec<_>>().join("  ").trim_end());
    }
}

/// A length of time, to its two largest units.
pub fn duration(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        3600..86400 => format!("{}h {}m", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{}d {}h", seconds / 86400, seconds % 86400 / 3600),
    }
}

/// Reads from a prompt that doesn't echo, or else takes all of stdin but its final line break.
pub fn read_secret(what: &str) -> anyhow::Result<Secret> {
    let mut value = String::new();
    if io::stdin().is_terminal() {
        value = rpassword::prompt_password(format!("{what}: "))?;
    } else {
        io::stdin()
            .take(MAX_SECRET + 1)
            .read_to_string(&mut value)?;
    }
    anyhow::ensure!(
        value.len() as u64 <= MAX_SECRET,
        "a secret may be 64 KiB at most"
    );
    let line = value
        .strip_suffix('\n')
        .map_or(&*value, |line| line.strip_suffix('\r').unwrap_or(line));
    let line = line.trim_start_matches('\u{feff}');
    anyhow::ensure!(
        !line.is_empty(),
        "no value was given: type it at the prompt, or pipe it in"
    );
    anyhow::ensure!(!line.contains('\0'), "a secret can't hold a NUL byte");
    Ok(line.into())
}

/// Prints JSON with all but printable ASCII escaped. Plain JSON may hold characters that a terminal
/// obeys, such as DEL and the C1 controls.
pub fn print_json(value: &impl serde::Serialize) -> serde_json::Result<()> {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    say(serde_json::to_string_pretty(value)?
        .encode_utf16()
        .map(escape)
        .collect::<String>());
    Ok(())
}
