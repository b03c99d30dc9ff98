//! How a backend is told of an argument whose value stays on the device.
//!
//! `{ARG_3}` takes the place of the third argument, or of what follows its `=`, as in
//! `--region={ARG_3}`. Any placeholders in that value come after it, as in `{ARG_3}{DIR}`, since the
//! backend may have to fill them. Nothing is ever put in its place: what runs is the rule's own argument.
//!
//! This module says only what such an argument may stand for. Which values to withhold is a judgement
//! that `broker ctl` makes, and it can change without a server's losing its approval, unless the value
//! is the package or script that the server runs.

/// What stands for the value of the argument at `index`.
pub fn marker(index: usize) -> String {
    format!("{{ARG_{}}}", index + 1)
}

/// Whether `shown` has the marker of any argument in it.
pub fn has_marker(shown: &str) -> bool {
    let mut numbers = shown
        .split("{ARG_")
        .skip(1)
        .filter_map(|rest| rest.split_once('}'));
    numbers.any(|(number, _)| number.parse::<usize>().is_ok())
}

/// Whether `shown` is `args`, with the values of any of them withheld.
pub fn all_stand_for(shown: &[String], args: &[String]) -> bool {
    let mut pairs = shown.iter().zip(args).enumerate();
    shown.len() == args.len() && pairs.all(|(index, (shown, arg))| stands_for(shown, arg, index))
}

/// Whether `shown` is `arg`, which is at `index`, with its value or without.
///
/// Only a whole name may come before the marker. If any beginning of `arg` could, a backend could
/// learn the value by guessing one character at a time.
pub fn stands_for(shown: &str, arg: &str, index: usize) -> bool {
    if shown == arg {
        return true;
    }
    let Some((name, placeholders)) = shown.split_once(&marker(index)) else {
        return false;
    };
    let own_name = arg.find('=').map(|sign| &arg[..=sign]);
    let is_own_placeholder =
        |text: &str| text.starts_with('{') && text.ends_with('}') && arg.contains(text);
    (name.is_empty() || own_name == Some(name))
        && placeholders.split_inclusive('}').all(is_own_placeholder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_stands_for_a_whole_value_in_its_own_place() {
        let arg = "--db=pg://me:hush@db/{NAME}";
        for shown in [arg, "{ARG_2}", "--db={ARG_2}", "--db={ARG_2}{NAME}"] {
            assert!(stands_for(shown, arg, 1), "{shown}");
        }
        for shown in [
            "{ARG_1}",
            "--other={ARG_2}",
            "--d{ARG_2}",
            "--db=pg://me:h{ARG_2}",
            "{ARG_2}hush",
            "{ARG_2}{OTHER}",
            "",
        ] {
            assert!(!stands_for(shown, arg, 1), "{shown}");
        }
    }

    #[test]
    fn no_argument_can_be_added_or_dropped() {
        let args = ["-u".to_owned(), "app".to_owned()];
        assert!(all_stand_for(&["-u".into(), marker(1)], &args));
        assert!(!all_stand_for(&args[..1], &args));
        assert!(!all_stand_for(&args, &args[..1]));
    }

    #[test]
    fn a_marker_is_told_from_a_placeholder() {
        assert!(has_marker("--db={ARG_12}{DIR}"));
        for shown in ["{ARG_x}", "{ARG_1", "{DIR}"] {
            assert!(!has_marker(shown), "{shown}");
        }
    }
}
