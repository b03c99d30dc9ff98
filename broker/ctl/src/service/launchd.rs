//! launchd property lists.

use super::pair::{Role, Service};

pub fn label(role: Role) -> String {
    format!("local.broker.{}", role.name())
}

pub fn plist(service: &Service) -> String {
    let arguments: String = service
        .command
        .iter()
        .map(|word| format!("\n    {}", string(word)))
        .collect();
    let variables: String = service
        .env
        .iter()
        .map(|(name, value)| format!("\n    <key>{name}</key>{}", string(value)))
        .collect();
    let account = service
        .account()
        .map(|name| format!("\n  <key>UserName</key>{}", string(name)));
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
  <key>Label</key>{}
  <key>ProgramArguments</key>
  <array>{arguments}
  </array>
  <key>EnvironmentVariables</key>
  <dict>{variables}
  </dict>{}
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><true/>
  <key>ThrottleInterval</key><integer>1</integer>
  <key>ExitTimeOut</key><integer>10</integer>
  <key>ProcessType</key><string>Interactive</string>
</dict>
</plist>
"#,
        string(&label(service.role)),
        account.unwrap_or_default(),
    )
}

fn string(text: &str) -> String {
    format!(
        "<string>{}</string>",
        text.replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
    )
}
