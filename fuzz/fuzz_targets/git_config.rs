//! A setting that is copied from the owner's git configuration to a server's stays that one setting.
#![no_main]

use broker_disk::git_config::{parse, quoted, value};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for setting in parse(text) {
        let subsection = setting.subsection.unwrap_or_default();
        let written = format!(
            "[url {}]\nkey = {}\n",
            quoted(&subsection),
            value(&setting.value)
        );
        let [copy] = &parse(&written)[..] else {
            panic!("{written:?} is not one setting");
        };
        assert_eq!(copy.value, setting.value);
    }
});
