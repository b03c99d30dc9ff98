//! What only a device's owner may do: add a server, and change its command.

use axum::extract::Path;
use broker_text::name::{is_server_name, is_variable_name};
use broker_text::withheld;
use maud::{Markup, html};
use serde::Deserialize;

use super::browser::redirect;
use super::field::{Field, show_again};
use super::server_state::{ServerView, Source};
use super::widgets::{copyable, empty, form_card};
use super::{Member, Page, devices, home};
use crate::edits::ServerSpec;
use crate::ids::DeviceId;
use crate::web::Problem;

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServerForm {
    device: DeviceId,
    name: String,
    command: String,
    args: String,
}

/// One for each line that isn't blank.
pub fn arguments(text: &str) -> Vec<String> {
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.map(String::from).collect()
}

fn check_program(program: &str) -> Result<(), String> {
    let is_path = program.starts_with(['/', '~']);
    if program.is_empty() {
        return Err("Name the program that starts the server, such as npx.".into());
    }
    if program.contains(" -") || program.contains(char::is_whitespace) && !is_path {
        return Err("Give only the program here, and put what follows it under Arguments.".into());
    }
    Ok(())
}

/// Refuses an argument that relies on a shell. None runs the command, so the server would get the text
/// unchanged.
fn check_argument(arg: &str) -> Result<(), String> {
    let (option, value) = arg.split_once('=').unwrap_or((arg, arg));
    if arg.starts_with('-') && option.contains(char::is_whitespace) {
        return Err(format!(
            "`{arg:.100}` would be one argument. Put each on a line of its own."
        ));
    }
    if matches!(arg, "|" | "||" | "&&" | ">" | ">>" | "2>&1") {
        return Err(format!(
            "No shell runs this command, so `{arg}` would reach the server as text."
        ));
    }
    // A name with a dot or a dash is more likely a JSONPath or the like.
    let name = value.trim_start_matches(['$', '{']).trim_end_matches('}');
    let is_name = is_variable_name(name) && !name.contains(['.', '-']);
    let placeholder = format!("{{{}}}", name.to_uppercase());
    let is_variable = value.starts_with('$') && name.starts_with(|c: char| c.is_ascii_uppercase());
    if is_name && (is_variable || value == format!("{{{name}}}") && value != placeholder) {
        return Err(format!(
            "Nothing would fill `{value}`. Write `{placeholder}`, and send its value later."
        ));
    }
    Ok(())
}

/// The program and arguments that were typed. `present` are the arguments that the command has now. They
/// are not checked, so that an unusual one that was set on the command line doesn't block an edit.
pub fn checked_command<'a>(
    program: &'a str,
    args: &str,
    present: &[String],
) -> Result<(&'a str, Vec<String>), Problem> {
    let program = program.trim();
    check_program(program).map_err(|why| Problem::invalid(why).in_field("command"))?;
    let args = arguments(args);
    for arg in args.iter().filter(|arg| !present.contains(arg)) {
        check_argument(arg).map_err(|why| Problem::invalid(why).in_field("args"))?;
    }
    Ok((program, args))
}

impl ServerForm {
    fn command_fields(&self, problem: Option<&Problem>) -> Markup {
        let program = Field {
            value: &self.command,
            placeholder: Some("npx"),
            required: true,
            ..Field::new("command", "Program", problem)
        };
        let args = Field {
            value: &self.args,
            hint: "One on each line, without quotes. Admins see them, so for a secret write a \
                   placeholder in capitals, such as {TOKEN}, and send its value later.",
            ..Field::new("args", "Arguments", problem)
        };
        html! { (program.input("text")) (args.textarea(4)) }
    }
}

async fn add_page(member: &Member, form: &ServerForm, problem: Option<&Problem>) -> Page {
    let all = member.dashboard.store.devices(&member.user.id).await?;
    let devices = Vec::from_iter(all.iter().filter(|device| !device.follows_policy));
    let device = Field {
        value: &form.device,
        ..Field::new("device", "Device", problem)
    };
    let name = Field {
        value: &form.name,
        hint: "Letters, digits and hyphens.",
        placeholder: Some("files"),
        required: true,
        ..Field::new("name", "Name", problem)
    };
    let fields = html! {
        p.muted {
            "The device starts it only if its own policy allows that, "
            "so you will be shown a command to run there. "
            code { "broker ctl server add" } " on the device does both at once."
        }
        (device.select(devices.iter().map(|device| (&*device.id, &*device.id))))
        (name.input("text"))
        (form.command_fields(problem))
        button.primary { "Add server" }
    };
    let content = html! {
        @if all.is_empty() {
            section.card { (devices::first_steps(member)) }
        } @else if devices.is_empty() {
            section.card {
                (empty("Add it in a terminal", html! {
                    p { code { "broker up" } " serves what is in policy.toml, and follows it as it changes:" }
                    (copyable(home::EXAMPLE))
                }))
            }
        } @else {
            (form_card(member.form("/servers/new", fields)))
        }
    };
    Ok(member.page("/", "Add a server", html! {}, content))
}

pub async fn add_form(member: Member) -> Page {
    add_page(&member, &ServerForm::default(), None).await
}

async fn try_add(member: &Member, form: &ServerForm) -> Result<i64, Problem> {
    let dashboard = &member.dashboard;
    let user = &member.user.id;
    let device = dashboard.store.device(user, &form.device).await?;
    device.ok_or_else(Problem::missing)?;
    let name = form.name.trim();
    if !is_server_name(name) {
        let why = "Use 1 to 64 letters, digits and hyphens.";
        return Err(Problem::invalid(why).in_field("name"));
    }
    // A device keeps files by a server's name, on disks that may ignore case.
    let siblings = dashboard.store.servers(user, Some(&form.device)).await?;
    if let Some(namesake) = siblings
        .iter()
        .find(|it| it.name.eq_ignore_ascii_case(name))
    {
        let why = format!("This device has a server named {} already.", namesake.name);
        return Err(Problem::invalid(why).in_field("name"));
    }
    let (command, args) = checked_command(&form.command, &form.args, &[])?;
    let spec = ServerSpec {
        name,
        display_name: None,
        command,
        args: &args,
    };
    Ok(dashboard
        .editor
        .add_server(user, &form.device, spec)
        .await?
        .id)
}

pub async fn add(member: Member) -> Page {
    let form: ServerForm = member.input.parse()?;
    match try_add(&member, &form).await {
        Ok(id) => redirect(&format!("/servers/{id}")),
        Err(problem) => show_again(&problem, add_page(&member, &form, Some(&problem))).await,
    }
}

async fn edit_page(
    member: &Member,
    view: &ServerView,
    form: &ServerForm,
    problem: Option<&Problem>,
) -> Page {
    let server = &view.server;
    let fields = html! {
        p.muted {
            "It keeps its values, and stops until the new command is approved on " (server.device)
            @if !member.user.admin { ", and by an admin if this gateway asks for that" } "."
        }
        @if server.args.iter().any(|arg| withheld::has_marker(arg)) {
            p.muted { code { "{ARG_3}" } " and the like stand for what only the device knows. Keep each on its line." }
        }
        (form.command_fields(problem))
        button.primary { "Save" }
    };
    let content = form_card(member.form(&format!("{}/edit", view.path()), fields));
    let back = html! { a.button href=(view.path()) { "Cancel" } };
    Ok(member.page("/", &format!("Edit {}", server.slug), back, content))
}

pub async fn edit_form(member: Member, Path(id): Path<i64>) -> Page {
    let view = ServerView::owned(&member, id).await?;
    let form = ServerForm {
        command: view.server.command.clone(),
        args: view.server.args.join("\n"),
        ..ServerForm::default()
    };
    let on_device = "Change it on the device, with `broker ctl server add --replace`.";
    if view.source != Source::Gateway {
        return Err(Problem::invalid(format!(
            "`broker up` defines this server. {on_device}"
        )));
    }
    if arguments(&form.args) != view.server.args {
        let why = "An argument is empty, or has a line break or spaces at its ends, which a form would lose.";
        return Err(Problem::invalid(format!("{why} {on_device}")));
    }
    edit_page(&member, &view, &form, None).await
}

pub async fn edit(member: Member, Path(id): Path<i64>) -> Page {
    let view = ServerView::owned(&member, id).await?;
    let form: ServerForm = member.input.parse()?;
    match checked_command(&form.command, &form.args, &view.server.args) {
        Ok((command, args)) => {
            let editor = &member.dashboard.editor;
            editor
                .change_server(&member.user.id, id, command, &args)
                .await?;
            redirect(&view.path())
        }
        Err(problem) => {
            show_again(&problem, edit_page(&member, &view, &form, Some(&problem))).await
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_only_a_shell_would_understand_is_caught() {
        for wrong in [
            "-y pkg",
            "|",
            "$TOKEN",
            "--key=${TOKEN}",
            "{token}",
            "--key={Key}",
        ] {
            assert!(check_argument(wrong).is_err(), "{wrong}");
        }
        for right in [
            "-y",
            "--title=a b",
            "a b",
            "{TOKEN}",
            "{}",
            "$.a",
            "$5",
            "echo $A",
            "/a/{id}",
        ] {
            assert_eq!(check_argument(right), Ok(()), "{right}");
        }
        assert!(check_program("npx pkg").is_err() && check_program("/bin/npx -y").is_err());
        assert_eq!(check_program("/Applications/An App/run"), Ok(()));
    }
}
