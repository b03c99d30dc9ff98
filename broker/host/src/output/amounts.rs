//! Sizes, percentages and shortened text, as results show them.

/// Like `4.0K`, in powers of 1024.
pub fn human_size(bytes: u64) -> String {
    const UNITS: [char; 7] = ['B', 'K', 'M', 'G', 'T', 'P', 'E'];
    let power = bytes.max(1).ilog2() / 10;
    if power == 0 {
        return format!("{bytes}B");
    }
    let amount = bytes as f64 / 1024f64.powi(power as i32);
    format!("{amount:.1}{}", UNITS[power as usize])
}

/// `part` of `whole` in percent, to one decimal.
pub fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 {
        (part / whole * 1000.0).round() / 10.0
    } else {
        0.0
    }
}

/// At most `bytes` of `text`, with `…` after it if there was more.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(bytes)])
    }
}
